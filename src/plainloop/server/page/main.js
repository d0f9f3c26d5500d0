// Starts the page, and shows the view that the address names.

import { readAddress } from "./address.js";
import { chatView } from "./chat.js";
import { openConversation } from "./conversation.js";
import { closeDialog } from "./dialog.js";
import { draw, h } from "./dom.js";
import { doorView, signIn } from "./door.js";
import { enterInbox, inboxView } from "./inbox.js";
import { keepsDigits } from "./json.js";
import { problem } from "./parts.js";
import { followEnd } from "./scrolling.js";
import { enterSessions, sessionsView } from "./sessions.js";
import { shell } from "./shell.js";
import { focusOn, paintWith, redraw, state } from "./state.js";
import { noticeArrivals } from "./steady.js";
import { timelineView } from "./timeline.js";
import { enterUsage, usageView } from "./usage.js";
import { keepWatching } from "./watch.js";
import { locale, t } from "./words.js";

const VIEWS = {
  chat: { tab: "chat", show: chatView },
  timeline: { tab: "chat", show: timelineView },
  approvals: { tab: "approvals", show: inboxView, enter: enterInbox },
  sessions: { tab: "sessions", show: sessionsView, enter: enterSessions },
  usage: { tab: "usage", show: usageView, enter: enterUsage },
};

function page() {
  if (!keepsDigits)
    return h(
      "main.door",
      problem(t("This browser would round large numbers. Please use a newer one.")),
    );
  if (state.door) return doorView(begin);
  return state.me && shell(VIEWS[state.view]);
}

function paint() {
  draw(document.querySelector("#app"), page(), redraw);
  const count = state.me && state.waiting.yours ? `(${state.waiting.yours}) ` : "";
  document.title = `${count}${document.querySelector("h1")?.textContent ?? ""} · plainloop`;
}

function navigate({ afresh = false } = {}) {
  const before = state.view;
  readAddress(VIEWS);
  closeDialog();
  state.notice = null;
  VIEWS[state.view].enter?.();
  const conversation = openConversation();
  const mayBeBack = conversation?.isGone; // an id can be used again
  if (mayBeBack) conversation.isGone = false;
  keepWatching({ afresh: afresh || mayBeBack });
  // On a phone, the focus would bring up the keyboard.
  if (state.view === "chat" && matchMedia("(pointer: fine)").matches) focusOn(".composer textarea");
  else if (state.view !== before) focusOn("h1");
  redraw();
}

const begin = () => navigate({ afresh: true });

document.documentElement.lang = locale;
paintWith(paint, noticeArrivals);
addEventListener("hashchange", () => state.me && navigate());
addEventListener("resize", () => followEnd()); // as when a phone's keyboard comes up
addEventListener("visibilitychange", () => keepWatching());
if (keepsDigits) signIn(begin);
else redraw();
