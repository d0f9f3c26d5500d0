// What the journal does not hold: replies as they are written, and tools' progress.

import { events, pause } from "./api.js";
import { everythingIn, isActive, lastTurn } from "./conversation.js";
import { followEnd } from "./scrolling.js";

const followed = new WeakSet(); // the signals of the watches that have a follower

export async function followDrafts(conversation, signal) {
  if (followed.has(signal)) return;
  followed.add(signal);
  while (!signal.aborted && isActive(lastTurn(conversation)) && lastTurn(conversation).run) {
    const turn = lastTurn(conversation);
    try {
      await follow(conversation, turn, signal);
    } catch (error) {
      await pause(error.retryAfter || 2); // the watch tells the person, and no record is missed
    }
    // Its end comes here a moment before the watch has it.
    for (let looks = 0; looks < 20 && lastTurn(conversation) === turn; looks++) await pause(0.1);
  }
  followed.delete(signal);
}

async function follow(conversation, turn, signal) {
  const open = [...everythingIn(turn.items)].filter((item) => item.is_open);
  const after = Math.min(turn.last ?? 0, ...open.map((request) => request.seq - 1));
  const writers = new Map(); // the drafts under way, by the path to their agent
  const options = { headers: { "Last-Event-ID": after }, signal };
  for await (const event of events(`runs/${turn.run}/events`, options)) {
    if (event) hear(event, conversation, writers);
    if (event && event.id === null) followEnd();
  }
}

function hear({ type, id, agent, data }, conversation, writers) {
  const path = data?.in ?? [];
  const writer = path.join("/");
  if (type === "request") {
    writers.set(writer, { request: id, agent, text: "", thought: "", isMixed: false });
  } else if (type === "text" || type === "thought") {
    const drafts = [...writers.values()].filter((draft) => draft.agent === agent);
    addPiece(conversation, drafts, type, data);
  } else if (type === "discarded" && writers.has(writer)) {
    Object.assign(writers.get(writer), { text: "", thought: "" });
  } else if (type === "reply" || type === "child_end") {
    writers.delete(writer);
  } else if (type === "progress") {
    conversation.progress.set([...path, data.id].join("/"), data);
  }
}

/** A piece names only its agent. If two of that name write at once, each waits for its reply. */
function addPiece(conversation, drafts, kind, piece) {
  for (const draft of drafts) {
    draft.isMixed ||= drafts.length > 1;
    if (draft.isMixed) continue;
    draft[kind] += piece;
    // Not at its request, which may come again with no text, and would wipe what is shown.
    conversation.drafts.set(draft.request, draft);
  }
}
