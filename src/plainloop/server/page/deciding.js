// Approving, denying and answering.

import { call } from "./api.js";
import { changesIn, edited } from "./fields.js";
import { dotted } from "./format.js";
import { parseExactly } from "./json.js";
import { attempt } from "./problems.js";
import { entryOf, focusOn, state } from "./state.js";
import { t } from "./words.js";

/** An ask is an approval or a wait, with its `session` and `user`. This is what is typed into it. */
export const formOf = (ask) =>
  entryOf(state.forms, ask.id, () => ({
    typed: new Map(), // by argument
    json: null, // all the arguments, if the person would rather write them so
    reason: "",
    answer: "",
    problem: null,
    outcome: null, // as soon as it is known, which may be before the conversation has it
    isSent: false,
  }));

/** As one line, which is empty if nothing is. */
export function typedInto(ask) {
  const form = formOf(ask);
  const changes = changesIn(form, ask.arguments).map(([name, text]) => `${name}: ${text}`);
  return dotted(...changes, form.reason, form.answer);
}

export const approve = (ask) =>
  settle(ask, async (form) => {
    const isEdited = changesIn(form, ask.arguments).length > 0;
    const given = isEdited ? edited(form, ask.arguments) : undefined;
    return decide(ask, "approved", {
      decision: "approve",
      reason: form.reason || null,
      arguments: given,
    });
  });

export const deny = (ask) =>
  settle(ask, (form) => decide(ask, "denied", { decision: "deny", reason: form.reason || null }));

async function decide(ask, outcome, body) {
  await call(`approvals/${encodeURIComponent(ask.id)}`, { body });
  return { state: outcome, decision: { ...body, ...signature() } };
}

export const answer = (ask) =>
  settle(ask, async (form) => {
    if (!form.answer.trim()) throw new Error(t("Write an answer first."));
    const value = ask.question ? form.answer : jsonOrText(form.answer);
    const body = { session: ask.session, id: ask.id, value };
    await call("results", { body, values: { user: ask.user } });
    return { state: "answered", answer: form.answer, decision: signature() };
  });

const signature = () => ({ by: state.me.user, at: Date.now() / 1000 });

function jsonOrText(text) {
  try {
    return parseExactly(text);
  } catch {
    return text;
  }
}

function settle(ask, send) {
  const form = formOf(ask);
  async function action() {
    try {
      form.outcome = await send(form);
      form.isSent = true;
    } catch (error) {
      if (error.status === 409) await learnOutcome(ask); // someone else may have been quicker
      if (!form.outcome) throw error;
    }
    focusOn(`[data-ask="${CSS.escape(ask.id)}"]`);
  }
  return attempt(`decide ${ask.id}`, action, (text) => (form.problem = text));
}

/** Of an ask that is no longer listed as waiting. */
export async function learnOutcome(ask) {
  const values = { session: ask.session, user: ask.user ?? "" };
  try {
    const found = await call(`outcomes/${encodeURIComponent(ask.id)}`, { values });
    formOf(ask).outcome = found.state === "open" ? null : found;
  } catch (error) {
    if (error.status !== 404) throw error;
    formOf(ask).outcome = { state: "deleted" };
  }
}
