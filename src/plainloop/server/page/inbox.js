// Everything that waits for a person. New cards go last, and none leaves while the view is open.

import { linkTo } from "./address.js";
import { call } from "./api.js";
import { askCard } from "./ask.js";
import { formOf, learnOutcome, typedInto } from "./deciding.js";
import { h } from "./dom.js";
import { dotted } from "./format.js";
import { empty, failure, loading, viewHeading } from "./parts.js";
import { attempt } from "./problems.js";
import { scroller } from "./scrolling.js";
import { state } from "./state.js";
import { t } from "./words.js";

export function enterInbox() {
  const undecided = state.inbox?.asks?.filter((ask) => !formOf(ask).outcome);
  state.inbox = { asks: undecided, problem: null, isStale: false, isJustOpened: true };
  refreshInbox();
}

export function refreshInbox() {
  state.inbox.isStale = true;
  async function refresh() {
    while (state.inbox.isStale) {
      state.inbox.isStale = false;
      await merge((await call("pending")).data.filter((ask) => ask.decider !== "clock"));
    }
  }
  return attempt("inbox", refresh, (text) => (state.inbox.problem = text));
}

async function merge(pending) {
  const isIn = (asks, { id }) => asks.some((ask) => ask.id === id);
  // What was decided while the person was away is no news, unless they had typed into it.
  const stays = (ask) => !state.inbox.isJustOpened || isIn(pending, ask) || typedInto(ask);
  const known = (state.inbox.asks ?? []).filter(stays);
  state.inbox.isJustOpened = false;
  const added = pending
    .filter((ask) => !isIn(known, ask))
    .map((ask) => ({ ...ask, state: "open" }));
  state.inbox.asks = [...known, ...added];
  for (const ask of pending) {
    if (formOf(ask).outcome?.state === "withdrawn") formOf(ask).outcome = null; // its run was resumed
  }
  const gone = known.filter((ask) => !isIn(pending, ask) && !formOf(ask).outcome);
  await Promise.all(gone.map(learnOutcome));
}

export function inboxView() {
  const { asks, problem } = state.inbox;
  const open = asks?.filter((ask) => !formOf(ask).outcome).length;
  return [
    viewHeading(t("Approvals"), asks && h("span.muted", t("{n} waiting", { n: open }))),
    scroller(
      {},
      asks &&
        h(
          "div.cards",
          asks.map((ask) => askCard({ ...ask, ...formOf(ask).outcome }, source(ask))),
        ),
      problem ? failure(problem, refreshInbox) : !asks && loading(),
      asks?.length === 0 &&
        !problem &&
        empty(
          t("Nothing is waiting"),
          h("p", t("Approvals and questions appear here as they come.")),
        ),
    ),
  ];
}

const source = (ask) =>
  h(
    "p.source",
    h("span.clip", dotted(state.me.operator && ask.user, ask.agent)),
    h(
      "a",
      { href: linkTo("chat", { id: ask.session, user: ask.user }) },
      t("Open the conversation"),
    ),
  );
