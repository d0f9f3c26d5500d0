// What a conversation's chat and its timeline have in common.

import { link, linkTo } from "./address.js";
import { fork, lastTurn, loadEarlier } from "./conversation.js";
import { h } from "./dom.js";
import { dotted } from "./format.js";
import { icon } from "./icons.js";
import { askToDelete, askToRename } from "./managing.js";
import {
  button,
  empty,
  failure,
  forkMark,
  iconButton,
  loading,
  titleOf,
  viewHeading,
} from "./parts.js";
import { state } from "./state.js";
import { keepWatching } from "./watch.js";
import { t } from "./words.js";

export function conversationHeading(conversation) {
  if (conversation.isGone) return viewHeading(t("Chat"));
  const { id, user, session } = conversation;
  const title = session ? titleOf(session) : (conversation.next?.items[0].text ?? id);
  const agent = lastTurn(conversation)?.served_as ?? session?.agent;
  const original = session?.forked_from && linkTo("chat", { id: session.forked_from, user });
  const tab = (view, label) =>
    h(
      "a",
      { href: linkTo(view, conversation), "aria-current": state.view === view && "page" },
      label,
    );
  return h(
    "header.heading.of-conversation",
    h(
      "div.names",
      h("h1.clip", { tabindex: -1, title }, title),
      h(
        "p",
        original && h("a", { href: original, title: t("Open the original") }, forkMark(session)),
        h("span.clip", dotted(user !== state.me.user && user, agent, id)),
      ),
    ),
    session &&
      h(
        "nav.segments",
        { "aria-label": t("View") },
        tab("chat", t("Messages")),
        tab("timeline", t("Timeline")),
      ),
    h(
      "div.tools",
      session && iconButton("rename", t("Rename"), () => askToRename(session)),
      session && iconButton("fork", t("Fork"), () => fork(conversation)),
      iconButton("delete", t("Delete"), () => askToDelete(session ?? { id, user })),
      h(
        "a.button.quiet.square.on-phone",
        { href: link("chat"), "aria-label": t("New chat") },
        icon("plus"),
      ),
    ),
  );
}

/** Null once there are turns to show. */
export function insteadOfTurns(conversation) {
  if (conversation.isGone) {
    return empty(
      t("This conversation is not here"),
      h("p", t("It may have been deleted, or be someone else's.")),
      h("a.button", { href: link("sessions") }, t("See all conversations")),
    );
  }
  if (conversation.problem) return failure(conversation.problem, () => readAgain(conversation));
  return conversation.turns ? null : loading();
}

function readAgain(conversation) {
  conversation.problem = null;
  keepWatching({ afresh: true });
}

export const earlierButton = (conversation) =>
  conversation.hasEarlier &&
  h(
    "p.centred",
    button("button", () => loadEarlier(conversation), t("Load earlier turns")),
  );
