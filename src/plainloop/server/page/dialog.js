// One modal dialog at a time. The browser gives the focus back to whatever opened it.

import { h } from "./dom.js";
import { iconButton } from "./parts.js";
import { state } from "./state.js";
import { t } from "./words.js";

let opened = 0;

/** `view` describes its content. The rest of what is given is the dialog's own state. */
export function openDialog(dialog) {
  // The next can be opened before the browser has said that the last was closed.
  state.dialog = Object.assign(dialog, { key: ++opened });
  return dialog;
}

export function closeDialog() {
  document.querySelector("dialog")?.close();
  state.dialog = null;
}

export function dialogView() {
  const dialog = state.dialog;
  if (!dialog) return null;
  return h(
    "dialog",
    {
      key: dialog.key,
      class: dialog.isLarge && "large",
      "aria-labelledby": "dialog-title",
      whenAdded: (node) => node.showModal(),
      onclose: () => state.dialog === dialog && closeDialog(),
    },
    h(
      "header",
      h("h2", { id: "dialog-title" }, dialog.title),
      iconButton("close", t("Close"), closeDialog),
    ),
    dialog.view(dialog),
  );
}
