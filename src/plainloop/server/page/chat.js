// A conversation, with each run's steps as they happen.

import { composer } from "./composer.js";
import { isActive, lastTurn, openConversation, resume } from "./conversation.js";
import { h } from "./dom.js";
import { dotted, duration, inAndOut, moment, money } from "./format.js";
import { conversationHeading, earlierButton, insteadOfTurns } from "./frame.js";
import { badge, button, empty, problem, viewHeading } from "./parts.js";
import { prose } from "./prose.js";
import { scroller } from "./scrolling.js";
import { state } from "./state.js";
import { steps } from "./steps.js";
import { t } from "./words.js";

export function chatView() {
  const conversation = openConversation();
  const content = conversation ? (insteadOfTurns(conversation) ?? turns(conversation)) : welcome();
  return [
    conversation ? conversationHeading(conversation) : viewHeading(t("New chat")),
    scroller({ startsAtEnd: true }, content),
    !conversation?.isGone && composer(conversation),
  ];
}

const welcome = () =>
  empty(
    t("Start a conversation"),
    h("p", t("Send a message, and watch each step that the agent takes.")),
  );

const turns = (conversation) => [
  earlierButton(conversation),
  h(
    "div.turns",
    conversation.turns.map((one) => turn(conversation, one)),
    conversation.next && turn(conversation, conversation.next),
    conversation.unread.map(unread),
  ),
];

function turn(conversation, shown) {
  const isLast = shown === lastTurn(conversation);
  return h(
    "article.turn",
    { key: shown.seq ?? shown.run, "data-turn": shown.seq, tabindex: -1 },
    steps(conversation, shown.items),
    shown.prose && prose(shown.prose),
    explanation(shown),
    h(
      "footer",
      { role: isLast && "status" },
      isActive(shown) ? activity(shown) : ending(shown, isLast),
    ),
  );
}

function explanation({ status, reason, detail, by, run }) {
  if (status === "failed") return problem(detail);
  if (status === "interrupted") {
    const next = run ? t("The service will take it up again.") : "";
    return h("p.remark.warning", `${t("The process that ran this has stopped.")} ${next}`);
  }
  if (status === "cancelled") return h("p.remark", whyCancelled(reason, by));
  return status === "stopped" && h("p.remark.warning", detail);
}

function whyCancelled(reason, name) {
  if (reason === "replaced") return t("A new message took this run's place.");
  if (reason === "copied") return t("Resume the copy to carry on from here.");
  return name ? t("Stopped by {name}.", { name }) : t("The run was cancelled.");
}

function activity({ status }) {
  if (["lost", "limited"].includes(state.connection))
    return t("It was under way when last heard from.");
  return [h("span.pulse"), status === "queued" ? t("In the queue") : t("Working")];
}

function ending(shown, isLast) {
  const { status, usage, seconds, time } = shown;
  const mayResume = isLast && shown.run && ["stopped", "failed", "cancelled"].includes(status);
  const figures = usage.steps > 0 && dotted(inAndOut(usage), money(usage.cost), duration(seconds));
  return [
    status !== "done" && badge(status),
    h("span.figures", { title: moment(time) }, dotted(shown.agent, figures)),
    mayResume && button("button.small", () => resume(shown), t("Resume")),
  ];
}

const unread = ({ steer, text, files }) =>
  h(
    "div.sent.unread",
    { key: `unread ${steer}` },
    h("div.bubble", text),
    h(
      "span.muted",
      dotted(files > 0 && t("Files: {n}", { n: files }), t("Sent. The agent has not read it yet.")),
    ),
  );
