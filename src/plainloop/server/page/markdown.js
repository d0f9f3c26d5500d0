// The Markdown that answers commonly use. An image is only a link: nothing is fetched.

import { el } from "./dom.js";

const INLINE =
  /`([^`\n]{1,500})`|\*\*([^\n]{1,500}?)\*\*|(?<![\w*])\*(\S[^*\n]{0,500})\*(?!\w)|(!?)\[([^\]\n]{0,500})\]\((https?:\/\/[^\s)]{1,2000})\)/g;
const ITEM = /^ {0,8}(?:[-*+]|(\d{1,9})[.)]) +/;
const RULE = /^\|[ :|-]+$/;

function inline(text) {
  const nodes = [];
  let done = 0;
  for (const found of text.matchAll(INLINE)) {
    const [whole, code, bold, slanted, image, label, href] = found;
    nodes.push(text.slice(done, found.index));
    done = found.index + whole.length;
    if (code) nodes.push(el("code", code));
    else if (bold) nodes.push(el("strong", inline(bold)));
    else if (slanted) nodes.push(el("em", slanted));
    else {
      const options = { href, title: href, target: "_blank", rel: "noopener noreferrer" };
      nodes.push(el("a", options, image ? `[image: ${label || href}]` : label || href));
    }
  }
  return [...nodes, text.slice(done)];
}

function table([head, , ...rows]) {
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split("|");
  const row = (tag, line) => el("tr", cells(line).map((cell) => el(tag, inline(cell.trim()))));
  return el("div.wide", el("table", row("th", head), rows.map((line) => row("td", line))));
}

export function markdown(text) {
  const lines = text.split(/\r?\n/);
  const page = el("div.prose");
  let at = 0;
  const take = (wanted) => {
    const start = at;
    while (at < lines.length && wanted(lines[at])) at++;
    return lines.slice(start, at);
  };
  const fence = (line) => line.trimStart().startsWith("```");
  while (at < lines.length) {
    const line = lines[at];
    if (fence(line)) {
      at++;
      page.append(el("pre", take((line) => !fence(line)).join("\n")));
      at++;
    } else if (ITEM.test(line)) {
      const start = ITEM.exec(line)[1];
      const items = take((line) => ITEM.test(line)).map((line) => line.replace(ITEM, ""));
      const list = start ? el("ol", { start }) : el("ul");
      for (const item of items) list.append(el("li", inline(item)));
      page.append(list);
    } else if (line.startsWith("|") && RULE.test(lines[at + 1] ?? "")) {
      page.append(table(take((line) => line.startsWith("|"))));
    } else if (/^#{1,6} /.test(line)) {
      page.append(el("h3", inline(lines[at++].replace(/^#+ /, ""))));
    } else if (lines[at++].trim()) {
      const more = take((line) => /^[^#|]/.test(line) && !ITEM.test(line) && !fence(line));
      page.append(el("p", inline([line, ...more].join("\n"))));
    }
  }
  return page;
}
