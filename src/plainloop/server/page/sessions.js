// The list of sessions, and one session's timeline.

import { call, query, request, state } from "./api.js";
import { badge, button, el, link, when } from "./dom.js";

const PAGE = 50;
const SHOWN = 600; // characters of an entry, until it is opened

export async function sessions(page) {
  const list = el("div.list");
  async function load() {
    const { data } = await call(`sessions?${query({ limit: PAGE, offset: list.children.length })}`);
    for (const { id, user, agent, status, updated, title } of data) {
      const facts = [state.me.operator && user, agent, when(updated)].filter(Boolean).join(" · ");
      const text = el("div.grow", el("div.title", title || id), el("div.muted.small", facts));
      list.append(el("a.row", { href: link("session", { id, user: user ?? "" }) }, text, badge(status)));
    }
    more.hidden = data.length < PAGE;
  }
  const more = button("button", "More", load);
  await load();
  page.append(el("h1", "Sessions"), list.children.length ? list : el("p.empty", "There are none yet."), more);
}

export async function session(page, values) {
  const [id, user] = [values.get("id"), values.get("user") ?? state.me.user];
  const { timeline } = await call(`sessions/${encodeURIComponent(id)}?${query({ user })}`);

  async function fork(step) {
    const copy = await call(`forks?${query({ user })}`, { body: { session: id, step } });
    const mine = user === state.me.user;
    location.hash = mine ? link("chat", { session: copy.session }) : link("session", { id: copy.session, user });
  }

  async function showRequest(number) {
    const response = await request(`requests/${number}?${query({ session: id, user })}`);
    const exact = await response.text();
    const indented = JSON.stringify(JSON.parse(exact), null, 2);
    const body = el("pre", indented);
    const toggle = button("button", "Exact bytes", () => {
      const raw = toggle.textContent === "Exact bytes";
      [body.textContent, toggle.textContent] = raw ? [exact, "Indented"] : [indented, "Exact bytes"];
    });
    const proven = response.headers.get("Plainloop-Exact") === "true";
    const proof = proven ? "Its hash matches what was sent." : "This release renders it differently.";
    const close = button("button", "Close", () => dialog.close());
    const top = el("div.row", el("strong", `Request ${number}`), el("span.muted.grow", proof), toggle, close);
    const dialog = page.appendChild(el("dialog", { onclose: () => dialog.remove() }, top, body));
    dialog.showModal();
  }

  function entry({ label, text, request, step }) {
    const body = el("div.text", text.length > SHOWN && label !== "tree" ? `${text.slice(0, SHOWN)}…` : text);
    const all = button("button.quiet", "Show all", () => (body.textContent = text));
    const buttons = [
      body.textContent !== text && all,
      request && button("button.quiet", "Request", () => showRequest(request)),
      step && button("button.quiet", "Fork here", () => fork(step)),
    ];
    const node = el("div.entry", el("div.label", label.trim()), body, el("div.row", buttons));
    node.dataset.label = label.trim().split(" ")[0];
    return node;
  }

  const talk = user === state.me.user && el("a", { href: link("chat", { session: id }) }, "Open in chat");
  const entries = el("div.timeline");
  for (const line of timeline) entries.append(entry(line));
  page.append(el("div.row", el("h1.grow.title", `Session ${id}`), talk, button("button", "Fork", () => fork(null))), entries);
}
