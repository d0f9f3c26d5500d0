// The images and files of a message or a result.

import { request } from "./api.js";
import { named } from "./conversation.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";
import { attempt } from "./problems.js";
import { redraw, state } from "./state.js";
import { t } from "./words.js";

const isImage = (file) => file.media_type.startsWith("image/");

export const files = (conversation, listed) =>
  listed?.length > 0 &&
  h(
    "div.files",
    listed.map((file) => (isImage(file) ? thumbnail : chip)(conversation, file)),
  );

const nameOf = (file) =>
  file.name ?? `${t("image")}-${file.number + 1}.${file.media_type.split("/")[1]}`;

const chip = (conversation, file) =>
  button(
    "button.chip",
    () => download(conversation, file),
    icon("file"),
    h("span.clip", nameOf(file)),
  );

function thumbnail(conversation, file) {
  const key = `${conversation.key} ${file.record} ${file.number}`;
  async function load() {
    if (state.images.has(key)) return;
    const blob = await content(conversation, file).catch(() => null); // its name shows instead
    if (blob) state.images.set(key, URL.createObjectURL(blob));
    redraw();
  }
  const src = state.images.get(key);
  return h(
    "button.thumbnail",
    { type: "button", whenAdded: load, onclick: () => download(conversation, file) },
    src ? h("img", { src, alt: nameOf(file) }) : nameOf(file),
  );
}

/** It is fetched, and not linked to, since a link cannot send a key. */
async function content(conversation, { record, number }) {
  const response = await request(`files/${record}/${number}`, { values: named(conversation) });
  return response.blob();
}

const download = (conversation, file) =>
  attempt("download", async () => save(await content(conversation, file), nameOf(file)));

export function save(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
