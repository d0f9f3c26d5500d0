// The card of an approval, a question or a wait. Once decided, it keeps its place and its size.

import { answer, approve, deny, formOf, typedInto } from "./deciding.js";
import { h } from "./dom.js";
import { changesIn, edited, fields, shown } from "./fields.js";
import { briefly, dotted, moment, visible } from "./format.js";
import { icon } from "./icons.js";
import { button, problem } from "./parts.js";
import { focusOn, state } from "./state.js";
import { isMeant } from "./steady.js";
import { t } from "./words.js";

/** `source` says where it comes from, for a card outside its conversation. */
export function askCard(given, source) {
  const form = formOf(given);
  // A decision is final. A wait that was withdrawn opens again if its run is resumed.
  const isSettled = given.state === "open" && form.outcome?.state !== "withdrawn";
  const ask = isSettled ? { ...given, ...form.outcome } : given;
  const isOpen = ask.state === "open";
  const isApproval = ask.kind === "approval";
  const deadline = isOpen && ask.expires && t("until {time}", { time: moment(ask.expires) });
  return h(
    "section.ask",
    {
      key: ask.id,
      class: ask.state,
      "data-ask": ask.id,
      tabindex: -1,
      "aria-label": visible(ask.name),
    },
    h(
      "header",
      h("span.kind", kindOf(ask)),
      !ask.question && h("code", visible(ask.name)),
      h("span.when.clip", { title: deadline || null }, deadline || briefly(ask.asked)),
    ),
    source,
    ask.question ? h("p.question", ask.question) : particulars(ask, form, isOpen),
    h(
      "footer",
      { class: isApproval && ask.may_decide && "of-approval" },
      isOpen ? (isApproval ? decisions : answering)(ask, form) : outcomeLine(ask),
    ),
    isOpen ? problem(form.problem) : unused(ask, form),
  );
}

function kindOf(ask) {
  if (ask.kind === "approval") return t("Approval");
  if (ask.question) return t("Question");
  return ask.decider === "clock" ? t("Timer") : t("Awaited result");
}

function particulars(ask, form, isOpen) {
  const mayEdit = isOpen && ask.may_decide && ask.kind === "approval";
  const values = ask.decision?.arguments ?? ask.arguments;
  const isEdited = isOpen ? changesIn(form, ask.arguments).length > 0 : values !== ask.arguments;
  return [
    ask.in_doubt &&
      problem(t("This call was started before, and may have taken effect. Check first.")),
    ask.reason && h("p.why", visible(ask.reason)),
    (ask.kind === "approval" || Object.keys(ask.arguments).length > 0) &&
      fields(`ask-${ask.id}`, values, { form: mayEdit ? form : null, original: ask.arguments }),
    ask.preview && preview(ask.preview, isEdited),
  ];
}

function preview(text, isEdited) {
  const isDiff = /^@@ .* @@/m.test(text);
  const marks = { "+": "added", "-": "removed" };
  const lines = visible(text).split("\n");
  return h(
    "figure.preview",
    h("figcaption", isEdited ? t("Preview, without the changes") : t("Preview")),
    h(
      "pre",
      { tabindex: 0 },
      lines.map((line) => h("span", { class: isDiff && marks[line[0]] }, `${line}\n`)),
    ),
  );
}

const decider = (name, action, label) =>
  button(`${name}.decides`, (click) => isMeant(click) && action(), label);

function decisions(ask, form) {
  if (!ask.may_decide) return h("p.outcome.muted", t("An operator has to decide this."));
  const isEdited = changesIn(form, ask.arguments).length > 0;
  const label = t("Reason (optional)");
  return [
    h("input", {
      value: form.reason,
      placeholder: label,
      "aria-label": label,
      oninput: (event) => (form.reason = event.target.value),
    }),
    form.json === null && button("button.quiet", () => editAsJson(ask, form), t("Edit as JSON")),
    decider("button.danger", () => deny(ask), t("Deny")),
    decider(
      "button.primary",
      () => approve(ask),
      isEdited ? t("Approve as changed") : t("Approve"),
    ),
  ];
}

function editAsJson(ask, form) {
  try {
    form.json = shown(edited(form, ask.arguments));
    focusOn(`[data-ask="${CSS.escape(ask.id)}"] textarea`);
  } catch (error) {
    form.problem = error.message;
  }
}

function answering(ask, form) {
  if (ask.decider === "clock") return h("p.outcome.muted", t("The run goes on by itself."));
  if (!ask.may_decide) return h("p.outcome.muted", t("The result will come from outside."));
  const label = ask.question ? t("Your answer") : t("The result, as text or JSON");
  return [
    h("input", {
      value: form.answer,
      placeholder: label,
      "aria-label": label,
      oninput: (event) => (form.answer = event.target.value),
      onkeydown: (event) => event.key === "Enter" && !event.isComposing && answer(ask),
    }),
    decider("button.primary", () => answer(ask), t("Answer")),
  ];
}

export function outcomeLine(ask) {
  const { by: name, at, reason, arguments: changed } = ask.decision ?? {};
  const said = {
    approved: changed
      ? t("Approved as changed by {name}", { name })
      : t("Approved by {name}", { name }),
    denied: t("Denied by {name}", { name }),
    answered: t("Answered by {name}", { name }),
    expired: t("Its time ran out"),
    withdrawn: t("Withdrawn before anyone decided"),
    deleted: t("Its conversation was deleted"),
  };
  const isGood = ["approved", "answered"].includes(ask.state);
  return h(
    "p.outcome",
    { role: "status", class: isGood && "good" },
    icon(isGood ? "check" : "close"),
    h(
      "span",
      h("strong", said[ask.state]),
      " ",
      h("span.muted", dotted(at && briefly(at), reason)),
      ask.answer && h("q", ask.answer),
    ),
  );
}

/** What this person had typed when someone else decided. */
function unused(ask, form) {
  if (form.isSent || state.busy.has(`decide ${ask.id}`)) return null;
  const typed = typedInto(ask);
  return typed && h("p.unused", t("What you typed was not used: {typed}", { typed }));
}
