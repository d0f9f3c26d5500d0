// What happens inside a turn: messages, replies and calls, with each child under its own call.

import { askCard, outcomeLine } from "./ask.js";
import { h } from "./dom.js";
import { shown } from "./fields.js";
import { files } from "./files.js";
import { duration, number, visible, withoutMarks } from "./format.js";
import { badge, fold } from "./parts.js";
import { prose } from "./prose.js";
import { state } from "./state.js";
import { t } from "./words.js";

const GLIMPSE = 200; // characters of the arguments, on a call's own line

export function steps(conversation, items, { isChild = false } = {}) {
  return items.map((item) => {
    if (item.kind === "message") return !isChild && message(conversation, item);
    if (item.kind === "history") return history(conversation, item);
    if (item.kind === "request") return reply(conversation, item);
    if (item.kind === "call") return toolCall(conversation, item);
    return item.kind !== "note" && h("p.remark", { class: item.kind }, remarkText(item));
  });
}

export function remarkText(item) {
  if (item.kind === "switch")
    return `${t("Now using {model}.", { model: item.to })} ${item.reason}`;
  if (item.kind === "handoff") return t("Handed over to {agent}", { agent: item.to });
  if (item.kind === "fork") return t("Copied from {session} up to here", { session: item.source });
  if (item.kind === "compaction") {
    const sizes = { before: number(item.before), after: number(item.after) };
    return t("The history was shortened from about {before} tokens to {after}", sizes);
  }
  return item.text;
}

function message(conversation, item) {
  const text = item.files.length ? withoutMarks(item.text) : item.text;
  return h("div.sent", files(conversation, item.files), text && h("div.bubble", text));
}

const history = (conversation, { seq, messages }) =>
  fold(
    "div.aside",
    { key: `${conversation.key} history ${seq}` },
    t("Earlier messages: {n}", { n: number(messages.length) }),
    () => messages.map((said) => earlierMessage(conversation, said)),
  );

function earlierMessage(conversation, said) {
  const lines = [said.text, ...said.calls.map(visible)].filter(Boolean);
  return [
    h("p.text", h("strong", `${said.role}: `), lines.join("\n")),
    files(conversation, said.files),
  ];
}

function reply(conversation, request) {
  if (request.is_summary) return null;
  const draft = request.usage ? null : conversation.drafts.get(request.seq);
  const thought = request.thought ?? draft?.thought;
  const key = `${conversation.key} thought ${request.seq}`;
  const line = [t("Thought"), h("span.clip.glimpse", thought?.slice(0, GLIMPSE))];
  // The last failure of a request that was given up is the turn's own error.
  const retries =
    request.usage || request.is_open ? request.failures : request.failures.slice(0, -1);
  return [
    retries.map((reason) => h("p.remark.warning", `${t("Tried again:")} ${reason}`)),
    thought?.trim() && fold("div.aside", { key }, line, () => h("p.text", thought)),
    request.prose && h("div", { class: request.rejected && "rejected" }, prose(request.prose)),
    request.rejected && h("p.remark", `${t("This answer was turned down:")} ${request.rejected}`),
    draft?.text && h("p.text.draft", draft.text),
    draft?.text && !request.is_open && h("p.remark", t("Cut off here. This text is not saved.")),
  ];
}

export function glimpseOf(call) {
  const listed = Object.entries(call.arguments).map(([name, value]) => `${name}: ${shown(value)}`);
  return visible(listed.join(", ").slice(0, GLIMPSE));
}

function toolCall(conversation, call) {
  const key = `${conversation.key} call ${call.id}`;
  const isUnderWay = ["queued", "running", "waiting"].includes(call.status);
  const took = call.began !== undefined && call.ended !== undefined && !call.asks.length;
  const isQuestion = call.asks.some((ask) => ask.question); // whose card says it all
  const line = [
    h("code", visible(call.name)),
    h("span.clip.glimpse", glimpseOf(call)),
    took && h("span.took", duration(call.ended - call.began)),
    badge(call.status),
  ];
  return h(
    "div.step",
    { key },
    !isQuestion && fold("div.call", { key }, line, () => callDetails(conversation, call)),
    call.status === "running" && progress(conversation.progress.get(call.id)),
    call.status === "unknown" &&
      h(
        "p.remark.warning",
        t("It was started, and nobody knows whether it took effect. Check before you repeat it."),
      ),
    call.asks.map((ask) =>
      askOrItsOutcome({ ...ask, session: conversation.id, user: conversation.user }),
    ),
    call.items.length > 0 &&
      fold(
        "div.child",
        { key: `${key} inside`, startsOpen: isUnderWay, mustShow: call.status === "waiting" },
        h("strong", call.agent ?? call.name),
        () => steps(conversation, call.items, { isChild: true }),
      ),
  );
}

/** A card that the person has seen stays. One that was decided before they came is a line. */
function askOrItsOutcome(ask) {
  if (ask.state === "open" || state.forms.has(ask.id)) return askCard(ask);
  return h(
    "div.decided",
    { key: ask.id },
    ask.question && h("p.text", ask.question),
    outcomeLine(ask),
  );
}

export const callDetails = (conversation, call) => [
  h(
    "dl.pairs",
    Object.entries(call.arguments).map(([name, value]) => [
      h("dt", visible(name)),
      h("dd", shown(value)),
    ]),
  ),
  call.result && h("pre.result", { tabindex: 0, "aria-label": t("Result") }, call.result),
  files(conversation, call.files),
];

function progress(report) {
  if (!report) return null;
  const { text, done, total } = report;
  const isCounted = done !== null && total !== null;
  return h(
    "div.progress",
    isCounted && h("progress", { value: done, max: total }),
    h("span.clip", text),
    done !== null && h("span", isCounted ? `${number(done)} / ${number(total)}` : number(done)),
  );
}
