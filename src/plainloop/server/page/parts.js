// Small things that several views use.

import { h } from "./dom.js";
import { withoutMarks } from "./format.js";
import { icon } from "./icons.js";
import { entryOf, state } from "./state.js";
import { t } from "./words.js";

const STATUSES = {
  queued: () => t("queued"),
  running: () => t("running"),
  waiting: () => t("waiting"),
  done: () => t("done"),
  ok: () => t("done"),
  stopped: () => t("stopped"),
  failed: () => t("failed"),
  error: () => t("failed"),
  cancelled: () => t("cancelled"),
  interrupted: () => t("interrupted"),
  damaged: () => t("damaged"),
  denied: () => t("denied"),
  skipped: () => t("not run"),
  unknown: () => t("unknown"),
};

export const statusText = (status) => STATUSES[status]?.() ?? status;

export const badge = (status) => h("span.badge", { class: status }, statusText(status));

export const button = (name, onclick, ...label) => h(name, { type: "button", onclick }, label);

export const iconButton = (name, label, onclick) =>
  h(
    "button.quiet.square",
    { type: "button", onclick, title: label, "aria-label": label },
    icon(name),
  );

export const problem = (text) => text && h("p.problem", { role: "alert" }, icon("warning"), text);

export const loading = () => h("p.empty.late", { role: "status" }, t("Loading…"));

export const empty = (title, ...more) => h("div.empty", h("h2", title), more);

export const failure = (text, again) =>
  empty(
    t("This could not be loaded"),
    h("p", { role: "alert" }, text),
    button("button", again, t("Try again")),
  );

export const viewHeading = (title, ...more) =>
  h("header.heading", h("h1", { tabindex: -1 }, title), more);

export const titleOf = (session) =>
  session.name || withoutMarks(session.title) || session.title || session.id;

export const forkMark = (session) =>
  session.forked_from && h("span.fork-mark", icon("fork"), t("fork"));

/** Buttons of which one is pressed. `choices` has their labels. */
export const choice = (choices, chosen, choose) =>
  h(
    "div.segments",
    Object.entries(choices).map(([name, label]) =>
      h(
        "button",
        { type: "button", "aria-pressed": String(name === chosen), onclick: () => choose(name) },
        label,
      ),
    ),
  );

/** A line that opens. What is inside is described only while it shows. */
export function fold(name, { key, startsOpen = false, mustShow = false }, line, inside) {
  const isOpen = entryOf(state.opened, key, () => startsOpen) || mustShow;
  const toggle = () => state.opened.set(key, !isOpen);
  return h(
    name,
    { key },
    h(
      "button.fold",
      { type: "button", "aria-expanded": String(isOpen), onclick: toggle },
      icon("fold"),
      line,
    ),
    isOpen && h("div.inside", inside()),
  );
}

export const tile = (label, figure, ...more) =>
  h(
    "div.card.tile",
    h("span.muted", label),
    h("strong", figure),
    more.length > 0 && h("div.muted", more),
  );

/** `labels` are by the classes that colour them. */
export const legend = (labels) =>
  h(
    "div.legend",
    Object.entries(labels).map(([kind, label]) => h("span", h("i", { class: kind }), label)),
  );
