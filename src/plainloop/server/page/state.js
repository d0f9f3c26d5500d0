// All that the page knows. Views only read it. Whatever changes it then calls `redraw`.

export const state = {
  key: sessionStorage.getItem("key"),
  me: null, // from /v1/me, once signed in
  agents: [],
  door: null, // until then: {kind, said}, where kind is "key", "site" or "away"
  typedKey: "",

  view: "chat",
  values: {}, // of the address
  lastAddress: {}, // of each tab, to go back to
  places: new Map(), // how far each address was scrolled

  connection: "good", // or "lost", "limited", "back"
  notice: null, // an error that belongs to no one place
  busy: new Set(), // the names of actions under way
  opened: new Map(), // whether each thing that folds is open
  dialog: null,

  recent: null, // the user's latest conversations
  waiting: { count: 0, yours: 0 },
  conversations: new Map(), // see conversation.js
  messages: new Map(), // being written, by conversation
  forms: new Map(), // what is typed into approvals and questions, by their ids
  images: new Map(), // the addresses of those that have been fetched

  inbox: null,
  sessions: null,
  usage: null,
  chart: "tokens",
};

const painting = { paint() {}, atRest() {} };
const afterwards = [];
let isDue = false;

/** `atRest` is called last, when nothing will move any more. */
export function paintWith(paint, atRest) {
  Object.assign(painting, { paint, atRest });
}

/** At most once a frame, however often it is called. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    painting.paint();
    for (const action of afterwards.splice(0)) action();
    painting.atRest();
  });
}

export function afterDrawing(action) {
  afterwards.push(action);
  redraw();
}

/** For when the element that had the focus is about to go. */
export function focusOn(selector, options = { preventScroll: true }) {
  afterDrawing(() => document.querySelector(selector)?.focus(options));
}

/** The entry of a map, which is made if it is not there. */
export function entryOf(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}
