// Keeps the state current, from one stream. It also knows whether the service can be reached.

import { events, pause } from "./api.js";
import { named, openConversation, update } from "./conversation.js";
import { followDrafts } from "./drafts.js";
import { refreshInbox } from "./inbox.js";
import { explained, showDoorIfShut } from "./problems.js";
import { followEnd } from "./scrolling.js";
import { redraw, state } from "./state.js";

const STREAM_SECONDS = 25;
const SILENT_SECONDS = 8; // the service sends something every second
const BACK_SECONDS = 4;

let watching = null;

/** Start, stop or turn to another conversation, as the state asks. */
export function keepWatching({ afresh = false } = {}) {
  // A browser has six connections to a site, so hidden tabs must not hold any.
  const isWanted = state.me && !document.hidden;
  const conversation = isWanted && (openConversation() ?? watching?.conversation);
  if (isWanted && !afresh && watching && watching.conversation === conversation) return;
  watching?.leaving.abort();
  watching = isWanted ? { conversation, leaving: new AbortController() } : null;
  if (watching) watch(conversation, watching.leaving.signal);
}

async function watch(conversation, signal) {
  while (!signal.aborted) {
    const isReadable = conversation && !conversation.isGone && !conversation.problem;
    try {
      await listen(isReadable ? conversation : null, signal);
      await pause(0.2);
    } catch (error) {
      if (signal.aborted || showDoorIfShut(error)) return;
      const wait = recover(error, isReadable ? conversation : null);
      redraw();
      await pause(wait);
    }
  }
}

/** Gives the seconds to wait before the next try. */
function recover(error, conversation) {
  if (conversation && error.status === 404) {
    Object.assign(conversation, { isGone: true, turns: null, next: null, session: null });
    return 0;
  }
  if (conversation && [400, 409, 422].includes(error.status)) {
    conversation.problem = explained(error);
    return 0;
  }
  if (error.status === undefined) reportError(error); // a fault of the page's own
  state.connection = error.status === 429 ? "limited" : "lost";
  return error.status === 429 ? error.retryAfter || 5 : 1.5;
}

async function listen(conversation, signal) {
  const about = conversation && { ...named(conversation), since: conversation.turns?.at(-1)?.seq };
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), 4 * SILENT_SECONDS * 1000);
  const options = {
    values: { ...about, seconds: STREAM_SECONDS },
    signal: AbortSignal.any([signal, silence.signal]),
  };
  try {
    for await (const event of events("watch", options)) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENT_SECONDS * 1000);
      if (event && !signal.aborted) hear(event, conversation, signal);
    }
  } finally {
    clearTimeout(timer);
  }
}

function hear({ type, data }, conversation, signal) {
  if (type === "conversation") {
    update(conversation, data);
    followDrafts(conversation, signal);
    followEnd();
  } else if (type === "recent") {
    state.recent = data;
  } else if (type === "waiting") {
    const hasChanged = JSON.stringify(data) !== JSON.stringify(state.waiting);
    state.waiting = data;
    if (hasChanged && state.view === "approvals") refreshInbox();
  }
  if (["lost", "limited"].includes(state.connection)) sayItIsBack();
  redraw();
}

async function sayItIsBack() {
  state.connection = "back";
  if (state.view === "approvals") refreshInbox();
  await pause(BACK_SECONDS);
  if (state.connection === "back") state.connection = "good";
  redraw();
}
