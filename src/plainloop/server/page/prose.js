// An answer, from the tree that the service has made of its Markdown.

import { h } from "./dom.js";
import { t } from "./words.js";

const HEADING = /^h[1-6]$/;

export const prose = (nodes) => h("div.prose", nodes.map(element));

function element(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, below] = node;
  const children = below.map(element);
  if (tag === "a") return anchor(attributes, children);
  if (tag === "table") return h("div.wide", { tabindex: 0 }, h("table", children));
  if (tag === "pre") return h("pre", { tabindex: 0 }, children);
  if (HEADING.test(tag)) return h("h3", { class: tag }, children); // below the page's own
  return h(tag, attributes, children);
}

function anchor({ href, class: kind }, children) {
  const label = kind === "image" ? [`[${t("image")}: `, children, "]"] : children;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}
