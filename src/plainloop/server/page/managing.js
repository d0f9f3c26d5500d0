// Renaming and deleting a conversation.

import { link, replaceAddress } from "./address.js";
import { call, request } from "./api.js";
import { keyOf, openConversation } from "./conversation.js";
import { closeDialog, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { button, problem, titleOf } from "./parts.js";
import { attempt } from "./problems.js";
import { focusOn, state } from "./state.js";
import { keepWatching } from "./watch.js";
import { t } from "./words.js";

const cancel = (more) =>
  h("button", { type: "button", onclick: closeDialog, ...more }, t("Cancel"));

const inDialog = (dialog, action) => attempt("dialog", action, (text) => (dialog.problem = text));

export const askToRename = (session) =>
  openDialog({ title: t("Rename"), view: renaming, session, name: session.name ?? "" });

const renaming = (dialog) => [
  h("input", {
    value: dialog.name,
    maxlength: 200,
    autofocus: true,
    placeholder: dialog.session.title,
    "aria-label": t("Name"),
    oninput: (event) => (dialog.name = event.target.value),
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && rename(dialog),
  }),
  problem(dialog.problem),
  h(
    "footer",
    cancel(),
    button("button.primary", () => rename(dialog), t("Save")),
  ),
];

const rename = (dialog) =>
  inDialog(dialog, async () => {
    const { id, user } = dialog.session;
    const { name } = await call("names", {
      values: { user },
      body: { session: id, name: dialog.name },
    });
    for (const listed of [...(state.recent ?? []), ...(state.sessions?.rows ?? [])]) {
      if (keyOf(listed) === keyOf(dialog.session)) listed.name = name;
    }
    closeDialog();
  });

export const askToDelete = (session) =>
  openDialog({ title: t("Delete this conversation?"), view: deleting, session });

const deleting = (dialog) => [
  h("p.clip", h("strong", titleOf(dialog.session))),
  h(
    "p.muted",
    t(
      "Its messages and files are erased for good. Decisions that operators made in it stay on record.",
    ),
  ),
  problem(dialog.problem),
  h(
    "footer",
    cancel({ autofocus: true }),
    button("button.primary.danger", () => erase(dialog), t("Delete")),
  ),
];

const erase = (dialog) =>
  inDialog(dialog, async () => {
    const { id, user } = dialog.session;
    await request(`sessions/${encodeURIComponent(id)}`, { method: "DELETE", values: { user } });
    closeDialog();
    forget(keyOf(dialog.session));
  });

function forget(key) {
  const others = (listed) => listed?.filter((session) => keyOf(session) !== key);
  const isOpen = openConversation()?.key === key;
  state.recent = others(state.recent);
  if (state.sessions) state.sessions.rows = others(state.sessions.rows);
  if (state.conversations.has(key)) {
    Object.assign(state.conversations.get(key), {
      isGone: true,
      turns: null,
      next: null,
      session: null,
    });
    delete state.lastAddress.chat;
    keepWatching({ afresh: true });
  }
  if (isOpen) replaceAddress(link("chat"));
  focusOn("h1");
}
