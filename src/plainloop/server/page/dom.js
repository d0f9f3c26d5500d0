// Everything on the page is built here, from nodes. No text is ever parsed as HTML.

/** An element, as in el("p.muted", {title: "…"}, child, …). Strings become text. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export function notice(text) {
  Object.assign(document.querySelector("#notice"), { textContent: text, hidden: !text });
}

/** A button that cannot be pressed twice, and that shows what goes wrong. */
export function button(name, label, action) {
  const node = el(name, { type: "button" }, label);
  node.onclick = async () => {
    node.disabled = true;
    notice("");
    await Promise.resolve().then(action).catch(report);
    node.disabled = false;
  };
  return node;
}

export function report(error) {
  if (error.name !== "AbortError") notice(error.message);
}

export const badge = (status) => el(`span.badge.${status}`, status);

export const number = (value) => value.toLocaleString("en");

export const money = (cost) =>
  cost === null ? "cost unknown" : `$${cost.toFixed(cost >= 1 || !cost ? 2 : 4)}`;

export const when = (time) =>
  new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** For what a person must judge: characters that hide or reorder text show as escapes. */
export const visible = (text) =>
  text.replace(/(?![\n ])[\p{C}\p{Z}]/gu, (found) =>
    found
      .split("")
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join(""),
  );

export const link = (view, values) => `#${view}?${new URLSearchParams(values)}`;
