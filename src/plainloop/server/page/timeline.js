// Where a conversation's time and tokens went: a row for each request and call.

import { outcomeLine } from "./ask.js";
import { everythingIn, fork, openConversation } from "./conversation.js";
import { h } from "./dom.js";
import {
  dotted,
  duration,
  inAndOut,
  moment,
  money,
  number,
  percent,
  tokensOf,
  visible,
  withoutMarks,
} from "./format.js";
import { conversationHeading, earlierButton, insteadOfTurns } from "./frame.js";
import { badge, iconButton, legend, tile } from "./parts.js";
import { openRequest } from "./request.js";
import { scroller } from "./scrolling.js";
import { state } from "./state.js";
import { callDetails, glimpseOf, remarkText } from "./steps.js";
import { t } from "./words.js";

const sum = (things, valueOf) => things.reduce((total, thing) => total + valueOf(thing), 0);

export function timelineView() {
  const conversation = openConversation();
  if (!conversation) return h("p.empty", t("This conversation is not here"));
  return [
    conversationHeading(conversation),
    scroller({ isWide: true }, insteadOfTurns(conversation) ?? timeline(conversation)),
  ];
}

function timeline(conversation) {
  const { turns } = conversation;
  const used = turns.flatMap((turn) => [...everythingIn(turn.items)]).filter((item) => item.usage);
  const mostTokens = used.reduce((most, item) => Math.max(most, tokensOf(item.usage)), 0);
  return [
    totals(turns),
    h(
      "div.legends",
      legend({ model: t("Model"), tool: t("Tool"), agent: t("Sub-agent") }),
      conversation.hasEarlier &&
        h("span", t("Totals are of the last {n} turns.", { n: turns.length })),
      legend({ cached: t("Cached"), input: t("Input"), output: t("Output") }),
    ),
    earlierButton(conversation),
    turns.map((turn) => turnCard({ conversation, turn, mostTokens })),
  ];
}

function totals(turns) {
  const total = (name) => sum(turns, (turn) => turn.usage[name]);
  const isPriced = turns.every((turn) => turn.usage.cost !== null);
  return h(
    "div.tiles",
    tile(t("Working time"), duration(sum(turns, (turn) => turn.seconds)), t("Waits are left out")),
    tile(
      t("Input tokens"),
      number(total("input_tokens")),
      t("{n} from the cache", { n: number(total("cache_read_tokens")) }),
    ),
    tile(
      t("Output tokens"),
      number(total("output_tokens")),
      t("Replies: {n}", { n: number(total("steps")) }),
    ),
    tile(t("Cost"), money(isPriced ? total("cost") : null)),
  );
}

function turnCard(scene) {
  const { turn } = scene;
  const first = turn.items.find((item) => item.kind === "message");
  const rest = turn.items.filter((item) => item !== first);
  return h(
    "section.card.trace",
    { key: turn.seq, "data-turn": turn.seq, tabindex: -1 },
    h(
      "header",
      h("h2.clip", withoutMarks(first.text) || first.text),
      badge(turn.status),
      h(
        "p.muted",
        dotted(
          moment(turn.time),
          duration(turn.seconds),
          inAndOut(turn.usage),
          money(turn.usage.cost),
        ),
      ),
    ),
    h("ol", rows(scene, rest)),
    turn.detail && h("p.note", turn.detail),
  );
}

const rows = (scene, items, depth = 0) =>
  items.map((item) => {
    const style = { "--depth": depth };
    if (item.kind === "request") return h("li", { style }, requestRow(scene, item));
    if (item.kind === "call") return h("li", { style }, callRows(scene, item, depth));
    const text = item.kind === "message" ? `“${item.text}”` : remarkText(item);
    return text && h("li", { style }, h("p.note.clip", { title: text }, text));
  });

function requestRow(scene, request) {
  const { usage, failures, is_open: isOpen } = request;
  const hasFailed = !usage && !isOpen && failures.length > 0;
  const label = [
    h("strong", request.is_summary ? t("Summary request") : t("Request")),
    h("span.clip.glimpse", request.model),
    hasFailed && badge("failed"),
    isOpen && badge("running"),
    !usage && !isOpen && !hasFailed && h("span.badge", t("no reply")),
    failures.length > (hasFailed ? 1 : 0) && h("span.badge.waiting", t("retried")),
  ];
  const open = {
    onclick: () => openRequest(scene.conversation, request),
    "aria-haspopup": "dialog",
  };
  return row(scene, { ...request, began: request.at }, hasFailed ? "failed" : "model", label, open);
}

function callRows(scene, call, depth) {
  const key = `${scene.conversation.key} row ${call.id}`;
  const isOpen = Boolean(state.opened.get(key));
  const toggle = { onclick: () => state.opened.set(key, !isOpen), "aria-expanded": String(isOpen) };
  const label = [
    h("code", visible(call.name)),
    h("span.clip.glimpse", dotted(call.agent !== call.name && call.agent, glimpseOf(call))),
    call.status !== "ok" && badge(call.status),
  ];
  return [
    row(scene, call, call.usage ? "agent" : "tool", label, toggle),
    isOpen && h("div.inside", callDetails(scene.conversation, call)),
    call.asks.filter((ask) => ask.state !== "open").map(waited),
    call.items.length > 0 && h("ol", rows(scene, call.items, depth + 1)),
  ];
}

const waited = (ask) =>
  h(
    "div.note",
    outcomeLine(ask),
    ask.decision?.at &&
      t("after {time}", { time: duration(Math.max(0, ask.decision.at - ask.asked)) }),
  );

function row({ conversation, turn, mostTokens }, item, kind, label, action) {
  const { began, ended, usage } = item;
  const span = began !== undefined && {
    left: percent(began, turn.seconds),
    width: percent((ended ?? turn.seconds) - began, turn.seconds),
  };
  return h(
    "div.row",
    h("button.label", { type: "button", ...action }, label),
    h("span.track.time", span && h("span.bar", { class: kind, style: span })),
    h("span.figure.seconds", span && ended !== undefined && duration(ended - began)),
    h("span.track.tokens", usage && tokenBars(usage, mostTokens)),
    h("span.figure.counts", usage && `${item.is_estimated ? "≈ " : ""}${inAndOut(usage)}`),
    item.fork_at &&
      turn.run &&
      iconButton("fork", t("Fork here"), () => fork(conversation, item.fork_at)),
  );
}

function tokenBars(usage, most) {
  const cached = usage.cache_read_tokens ?? 0;
  const parts = { cached, input: usage.input_tokens - cached, output: usage.output_tokens };
  return Object.entries(parts).map(([kind, tokens]) =>
    h("span", { class: kind, style: { width: percent(tokens, most) } }),
  );
}
