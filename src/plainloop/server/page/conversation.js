// What is known of a conversation, and what a person can do to it.

import { linkTo } from "./address.js";
import { call } from "./api.js";
import { attempt } from "./problems.js";
import { holdStill } from "./scrolling.js";
import { entryOf, focusOn, state } from "./state.js";

export const keyOf = ({ id, user }) => JSON.stringify([user ?? "", id]);

/** The one that the address names, if any. */
export function openConversation() {
  const { session: id, user = state.me.user } = state.values;
  if (id === undefined || !["chat", "timeline"].includes(state.view)) return null;
  const key = keyOf({ id, user });
  return entryOf(state.conversations, key, () => ({
    key,
    id,
    user,
    session: null, // its name, status and so on, once its journal has begun
    turns: null,
    hasEarlier: false,
    next: null, // a turn that has not begun
    unread: [],
    drafts: new Map(), // the text of replies so far, by their requests' positions
    progress: new Map(), // by call
    problem: null,
    isGone: false,
  }));
}

/** The values by which the API knows it. */
export const named = ({ id, user }) => ({ session: id, user });

export const lastTurn = (conversation) => conversation?.next ?? conversation?.turns?.at(-1);

export const isActive = (turn) => ["queued", "running"].includes(turn?.status);

export function* everythingIn(items) {
  for (const item of items) {
    yield item;
    yield* everythingIn(item.items ?? []);
  }
}

/** Take in the latest turns. Earlier ones are kept if these follow on from them. */
export function update(conversation, page) {
  const known = conversation.turns ?? [];
  const joint = known.findIndex((turn) => turn.seq === page.turns[0]?.seq);
  if (joint < 0) conversation.hasEarlier = page.has_earlier;
  conversation.turns = [...known.slice(0, Math.max(0, joint)), ...page.turns];
  const { session, next, unread } = page;
  Object.assign(conversation, { session, next, unread, problem: null, isGone: false });
}

export const loadEarlier = (conversation) =>
  attempt("earlier", async () => {
    const before = conversation.turns[0].seq;
    const page = await call("turns", { values: { ...named(conversation), before } });
    if (conversation.turns[0]?.seq !== before) return; // it has been read afresh meanwhile
    conversation.turns = [...page.turns, ...conversation.turns];
    conversation.hasEarlier = page.has_earlier;
    holdStill();
    focusOn(`[data-turn="${page.turns.at(-1)?.seq}"]`);
  });

export const stop = (turn) =>
  attempt("stop", async () => {
    await call(`runs/${turn.run}/cancel`, { method: "POST" });
    focusOn(".composer textarea");
  });

export const resume = (turn) =>
  attempt("resume", async () => {
    await call(`runs/${turn.run}/resume`, { method: "POST" });
    focusOn(".composer textarea");
  });

/** Through the step that a record ends, or with none, the whole of it. */
export const fork = ({ id, user }, record) =>
  attempt("fork", async () => {
    const copy = await call("forks", { values: { user }, body: { session: id, record } });
    location.hash = linkTo("chat", { id: copy.session, user });
  });
