// Views describe the page with `h`, and `patch` makes it so. No text is ever parsed as HTML.
// An element that is still wanted is kept, and with it the focus, the selection and the caret.

const SVG = "http://www.w3.org/2000/svg";
const NO_PROPERTIES = {};

/** As in h("p.muted", {title: "…"}, child, …). Strings become text; null and false, nothing. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const { key, ...properties } = isProperties(children[0]) ? children.shift() : NO_PROPERTIES;
  properties.class = [...classes, properties.class].filter(Boolean).join(" ") || null;
  return new Description(tag, key, properties, described(children));
}

class Description {
  constructor(tag, key, properties, children) {
    Object.assign(this, { tag, key, properties, children });
  }
}

const isProperties = (given) => given?.constructor === Object;

/** A child with no key is known by its place, in which the absent ones count too. */
function described(children, above = "") {
  return children.flatMap((child, place) => {
    if (Array.isArray(child)) return described(child, `${above}${place}.`);
    if (child === null || child === undefined || child === false || child === "") return [];
    const one = child instanceof Description ? child : { tag: "#text", text: String(child) };
    return { ...one, id: `${one.tag} ${one.key === undefined ? above + place : `=${one.key}`}` };
  });
}

const drawn = new WeakMap(); // what each node was last made from
const handlers = { afterEvent() {} };

/** `afterEvent` is called whenever a handler has run, since it may have changed the state. */
export function draw(root, description, afterEvent) {
  handlers.afterEvent = afterEvent;
  patchChildren(root, described([description]));
}

function patchChildren(parent, wanted) {
  const ids = new Set(wanted.map((child) => child.id));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const id = drawn.get(node)?.id;
    if (ids.has(id) && !kept.has(id)) kept.set(id, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const child of wanted) {
    const node = kept.get(child.id) ?? create(child.tag, parent);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    patch(node, child);
  }
}

function create(tag, parent) {
  if (tag === "#text") return document.createTextNode("");
  const isDrawing = tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function patch(node, wanted) {
  const before = drawn.get(node);
  drawn.set(node, wanted);
  if (wanted.tag === "#text") {
    if (before?.text !== wanted.text) node.data = wanted.text;
    return;
  }
  patchChildren(node, wanted.children);
  const old = before?.properties ?? NO_PROPERTIES;
  for (const name in { ...old, ...wanted.properties }) {
    set(node, name, wanted.properties[name], old[name]);
  }
  if (!before) wanted.properties.whenAdded?.(node);
}

function set(node, name, value, old) {
  if (name === "whenAdded") return;
  if (name.startsWith("on")) {
    node[name] = value && ((event) => handle(value, event));
  } else if (name === "value") {
    if (node.value !== value) node.value = value;
  } else if (name === "style") {
    for (const rule in value) node.style.setProperty(rule, value[rule]); // which the CSP allows
  } else if (value === old) {
    return;
  } else if (value === null || value === undefined || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
}

function handle(handler, event) {
  const result = handler(event);
  handlers.afterEvent();
  if (result instanceof Promise) result.finally(handlers.afterEvent);
}
