// What surrounds every view: the tabs, the recent conversations, and word of the connection.

import { link, linkTo } from "./address.js";
import { keyOf, openConversation } from "./conversation.js";
import { dialogView } from "./dialog.js";
import { h } from "./dom.js";
import { signOut } from "./door.js";
import { briefly } from "./format.js";
import { icon } from "./icons.js";
import { button, forkMark, iconButton, statusText, titleOf } from "./parts.js";
import { focusOn, state } from "./state.js";
import { t } from "./words.js";

export const shell = (view) =>
  h(
    "div.shell",
    { class: `connection-${state.connection}` },
    button("button.skip", () => focusOn("h1"), t("Skip to the content")),
    h(
      "aside.rail",
      h("div.brand", h("img", { src: "page/icon.svg", alt: "" }), "plainloop"),
      h("a.button.new", { href: link("chat") }, icon("plus"), t("New chat")),
      tabs(view.tab),
      recent(),
      account(),
    ),
    h(
      "main",
      h("div.banners", connection(), notice()),
      h("div.view", { key: state.view }, view.show()),
    ),
    dialogView(),
  );

function tabs(current) {
  const labels = {
    chat: t("Chat"),
    approvals: t("Approvals"),
    sessions: t("Sessions"),
    usage: t("Usage"),
  };
  const tab = ([name, label]) =>
    h(
      "a",
      { href: state.lastAddress[name] ?? link(name), "aria-current": name === current && "page" },
      icon(name),
      label,
      name === "approvals" && state.waiting.yours > 0 && h("span.count", state.waiting.yours),
    );
  return h("nav.tabs", { "aria-label": t("Views") }, Object.entries(labels).map(tab));
}

function recent() {
  const open = openConversation();
  function entry(listed) {
    const isOpen = open?.key === keyOf(listed);
    const session = (isOpen && open.session) || listed;
    const { status } = session;
    return h(
      "a",
      {
        key: session.id,
        href: linkTo("chat", session),
        "aria-current": isOpen && "true",
        title: titleOf(session),
      },
      forkMark(session),
      h("span.clip", titleOf(session)),
      ["done", "cancelled"].includes(status)
        ? h("time", briefly(session.updated))
        : h("span.dot", {
            class: status,
            role: "img",
            title: statusText(status),
            "aria-label": statusText(status),
          }),
    );
  }
  return h(
    "nav.recent",
    { "aria-label": t("Recent") },
    h("h2", t("Recent")),
    state.recent?.length === 0 && h("p", t("Your own conversations appear here.")),
    state.recent?.map(entry),
  );
}

const account = () =>
  h(
    "div.account",
    h("span.clip", state.me.user, state.me.operator && h("span.muted", ` · ${t("operator")}`)),
    state.key && iconButton("leave", t("Sign out"), signOut),
  );

function connection() {
  const said = {
    lost: t("The connection is lost, so this may be out of date. Trying again…"),
    limited: t(
      "You have reached your limit of requests. This will be current again within a minute.",
    ),
    back: t("The connection is back."),
  }[state.connection];
  return h("div", { role: "status" }, said && h("p.banner", { class: state.connection }, said));
}

const notice = () =>
  state.notice &&
  h(
    "p.banner.notice",
    { role: "alert" },
    state.notice,
    iconButton("close", t("Close"), () => (state.notice = null)),
  );
