// Every conversation, with a search and filters. These are in the address, so Back keeps them.

import { link, linkTo, replaceAddress } from "./address.js";
import { call } from "./api.js";
import { keyOf } from "./conversation.js";
import { h } from "./dom.js";
import { briefly, dotted, moment } from "./format.js";
import { icon } from "./icons.js";
import { askToDelete, askToRename } from "./managing.js";
import {
  badge,
  button,
  empty,
  failure,
  forkMark,
  iconButton,
  loading,
  statusText,
  titleOf,
  viewHeading,
} from "./parts.js";
import { attempt } from "./problems.js";
import { scroller } from "./scrolling.js";
import { focusOn, state } from "./state.js";
import { t } from "./words.js";

const PAGE = 50;
const MOST = 200; // that the service gives at once
const TYPING_PAUSE = 250; // milliseconds
const STATUSES = [
  "waiting",
  "running",
  "queued",
  "done",
  "stopped",
  "failed",
  "cancelled",
  "interrupted",
];

let typing;

export function enterSessions() {
  const { search, status, agent, user } = state.values;
  const filters = { search, status, agent, user };
  const address = link("sessions", filters);
  const last = state.sessions;
  const isSame = last?.address === address;
  if (isSame && last.rows?.length > MOST) return;
  const typed = last?.typedAddress === address ? last.typed : filters;
  state.sessions = { address, filters, typed, rows: last?.rows, next: null, problem: null };
  load(state.sessions, isSame ? Math.max(PAGE, last.rows?.length ?? 0) : PAGE);
}

function load(list, limit) {
  async function action() {
    const page = await call("conversations", { values: { ...list.filters, limit } });
    Object.assign(list, { rows: page.data, next: page.next });
  }
  return attempt(list, action, (text) => (list.problem = text));
}

const loadMore = (list) =>
  attempt(list, async () => {
    const page = await call("conversations", {
      values: { ...list.filters, limit: PAGE, cursor: list.next },
    });
    focusOn(`.list li:nth-child(${list.rows.length + 1}) a`, {});
    Object.assign(list, { rows: [...list.rows, ...page.data], next: page.next });
  });

function filter(name, value, wait) {
  state.sessions.typed = { ...state.sessions.typed, [name]: value || undefined };
  clearTimeout(typing);
  typing = setTimeout(() => {
    state.sessions.typedAddress = link("sessions", state.sessions.typed);
    if (state.view === "sessions") replaceAddress(state.sessions.typedAddress);
  }, wait);
}

export function sessionsView() {
  const list = state.sessions;
  return [
    viewHeading(t("Sessions")),
    h(
      "div.filters",
      { role: "search" },
      h("div.search", icon("search"), textFilter("search", t("Search names and messages"))),
      state.me.operator && textFilter("user", t("User")),
      choiceFilter("status", t("Status"), t("Any status"), STATUSES, statusText),
      state.agents.length > 1 &&
        choiceFilter("agent", t("Agent"), t("Any agent"), state.agents, String),
    ),
    scroller({}, list.problem ? failure(list.problem, () => load(list, PAGE)) : results(list)),
  ];
}

const textFilter = (name, label) =>
  h("input", {
    type: "search",
    maxlength: 200,
    value: state.sessions.typed[name] ?? "",
    placeholder: label,
    "aria-label": label,
    oninput: (event) => filter(name, event.target.value, TYPING_PAUSE),
  });

const choiceFilter = (name, label, any, choices, labelOf) =>
  h(
    "select",
    {
      "aria-label": label,
      value: state.sessions.typed[name] ?? "",
      onchange: (event) => filter(name, event.target.value, 0),
    },
    h("option", { value: "" }, any),
    choices.map((value) => h("option", { value }, labelOf(value))),
  );

function results(list) {
  if (!list.rows) return loading();
  if (list.rows.length) {
    return [
      h("ul.list", { "aria-busy": state.busy.has(list) }, list.rows.map(row)),
      list.next &&
        h(
          "p.centred",
          button("button", () => loadMore(list), t("More")),
        ),
    ];
  }
  if (Object.values(list.filters).some(Boolean)) {
    return empty(
      t("Nothing matches"),
      h("a.button", { href: link("sessions") }, t("See all conversations")),
    );
  }
  return empty(
    t("There are no conversations yet"),
    h("a.button", { href: link("chat") }, t("New chat")),
  );
}

function row(session) {
  const { id, user, agent, status, updated, found } = session;
  return h(
    "li",
    { key: keyOf(session) },
    h(
      "a",
      { href: linkTo("chat", session) },
      h("span.title", forkMark(session), h("span.clip", titleOf(session))),
      found && h("q.clip", found),
      h(
        "span.clip.muted",
        { title: moment(updated) },
        dotted(briefly(updated), state.me.operator && user, agent, id),
      ),
    ),
    badge(status),
    iconButton("rename", t("Rename"), () => askToRename(session)),
    iconButton("delete", t("Delete"), () => askToDelete(session)),
  );
}
