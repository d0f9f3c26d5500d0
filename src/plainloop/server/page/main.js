// Signing in, and which view the address names.

import { call, state } from "./api.js";
import { inbox, waiting } from "./approvals.js";
import { chat } from "./chat.js";
import { button, el, notice, report } from "./dom.js";
import { session, sessions } from "./sessions.js";
import { usage } from "./usage.js";

const VIEWS = { chat, approvals: inbox, sessions, session, usage };
const find = (selector) => document.querySelector(selector);
let leaving = new AbortController();

function signIn(page) {
  const key = el("input", { type: "password", placeholder: "pl_…", ariaLabel: "Key", autocomplete: "off" });
  const enter = button("button.primary", "Sign in", () => begin(key.value.trim()));
  key.onkeydown = (event) => event.key === "Enter" && enter.click();
  const hint = ["The first start prints a key. To make more: ", el("code", "plainloop keys create USER")];
  page.append(el("section.card.welcome", el("h1", "Sign in"), el("p.muted", hint), el("div.row.actions", key, enter)));
  key.focus();
}

async function show() {
  leaving.abort();
  leaving = new AbortController();
  notice("");
  const [given, values] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(VIEWS, given) ? given : "chat";
  const page = el("main");
  find("main").replaceWith(page);
  find("nav").hidden = find("#leave").hidden = !state.me;
  find("#who").textContent = state.me?.user ?? "";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash.startsWith(`#${name}`) ? "page" : null;
  }
  await (state.me ? VIEWS[name] : signIn)(page, new URLSearchParams(values), leaving.signal);
}

async function begin(key) {
  state.key = encodeURIComponent(key); // a header cannot hold whatever was pasted
  state.me = await call("me");
  state.agents = (await call("models")).data.map((model) => model.id);
  sessionStorage.setItem("key", key);
  show().catch(report);
  await waiting();
}

find("#leave").onclick = () => {
  sessionStorage.removeItem("key");
  location.replace(location.pathname);
};
addEventListener("hashchange", () => show().catch(report));
setInterval(() => state.me && !document.hidden && waiting().catch(() => {}), 20_000);
if (state.key) begin(state.key).catch((error) => show().then(() => report(error)));
else show();
