// A conversation, with each run's steps as they happen.

import { call, events, query, state } from "./api.js";
import { approval, waiting } from "./approvals.js";
import { badge, button, el, link, money, notice, number, report } from "./dom.js";
import { markdown } from "./markdown.js";

const SHOWN = 20_000; // characters of one result

function callText({ name, arguments: given = {} }) {
  const listed = Object.entries(given).map(([key, value]) => `${key}=${JSON.stringify(value)}`);
  return `${name}(${listed.join(", ")})`;
}

class Turn {
  constructor(run, signal, changed) {
    Object.assign(this, { run, signal, changed, after: 0, calls: new Map() });
    this.message = el("div.message", run.title);
    this.steps = el("div.steps");
    this.draft = el("div.draft");
    this.ending = el("div.stack");
    this.node = el("article.turn", this.message, this.steps, this.draft, this.ending);
  }

  async follow() {
    const stop = button("button.quiet", "Stop", () => call(`runs/${this.run.id}/cancel`, { method: "POST" }));
    this.ending.replaceChildren(el("div.row.muted", el("span.pulse"), "Working", stop));
    this.changed(true);
    for await (const event of events(this.run.id, this.after, this.signal)) {
      const atEnd = innerHeight + scrollY > document.body.scrollHeight - 120;
      this.after = event.id ?? this.after;
      this.show(event);
      if (atEnd) scrollTo(0, document.body.scrollHeight);
    }
    this.changed(false);
  }

  show({ type, agent, data }) {
    if (type === "text") return this.draft.append(data);
    if (type === "thought") return this.draft.append(el("span.muted", data));
    if (["request", "discarded", "reply", "end"].includes(type)) this.draft.replaceChildren();
    const child = data.in && el("span.child", agent);
    const remark = (text) => text?.trim() && this.steps.append(el("p.remark", child, text));
    if (type === "start") this.message.textContent = data.text;
    else if (type === "reply") [data.thought, data.calls && data.text].forEach(remark);
    else if (type === "call" || type === "result") this.showCall(data, child);
    else if (type === "decision") remark(`${data.decision === "deny" ? "Denied" : "Approved"} by ${data.by}.`);
    else if (type === "switch") remark(`Now on ${data.to}. ${data.reason}`);
    else if (type === "warning") remark(data.text);
    else if (type === "discarded" && data.retry_in) remark(`Trying again. ${data.reason}`);
    else if (type === "end") this.showEnd(data);
  }

  showCall(data, child) {
    const key = `${data.in} ${data.id}`;
    if (!this.calls.has(key)) this.calls.set(key, this.steps.appendChild(el("details.call")));
    const node = this.calls.get(key);
    if (data.arguments) node.dataset.call = callText(data).slice(0, SHOWN);
    const text = node.dataset.call ?? data.name;
    const result = data.text?.length > SHOWN ? `${data.text.slice(0, SHOWN)}…` : data.text;
    node.replaceChildren(
      el("summary", child, el("code", text), badge(data.status ?? "running")),
      el("pre", result ? `${text}\n\n${result}` : text),
    );
  }

  showEnd({ status, output, detail, pending, usage }) {
    const again = () => this.follow().catch(report);
    const resume = async () => {
      await call(`runs/${this.run.id}/resume`, { method: "POST" });
      again();
    };
    // A call that was cut short has no result until the run goes on.
    const open = status === "waiting" ? [] : this.steps.querySelectorAll(".badge.running");
    for (const mark of open) mark.replaceWith(badge(status));
    const tokens = number(usage.input_tokens + usage.output_tokens);
    const steps = `${usage.steps} step${usage.steps === 1 ? "" : "s"}`;
    const typed = output !== null && typeof output !== "string";
    this.ending.replaceChildren(
      ...[
        typed ? el("pre", JSON.stringify(output, null, 2)) : output && markdown(output),
        detail && el("p.muted", detail),
        ...pending.filter((item) => item.kind === "approval").map((item) => approval(item, again)),
        el(
          "div.row.muted.small",
          status !== "done" && badge(status),
          `${steps} · ${tokens} tokens · ${money(usage.cost)}`,
          !["done", "waiting"].includes(status) && button("button.quiet", "Resume", resume),
        ),
      ].filter(Boolean),
    );
    if (pending.length) waiting().catch(() => {});
  }
}

export async function chat(page, values, signal) {
  let session = values.get("session");
  const agents = el("select", { ariaLabel: "Agent" }, state.agents.map((name) => el("option", name)));
  const input = el("textarea", { placeholder: "Message", ariaLabel: "Message", rows: 1 });
  const turns = el("div.turns");
  const empty = el("p.empty", "Send a message, and watch each step that the agent takes.");
  const inspect = el("a", { hidden: true }, "Timeline");

  function add(run) {
    const turn = new Turn(run, signal, (busy) => (form.dataset.busy = busy || ""));
    Object.assign(inspect, { href: link("session", { id: session }), hidden: false });
    empty.remove();
    turns.append(turn.node);
    return turn.follow();
  }

  const send = button("button.primary", "Send", async () => {
    if (!input.value.trim()) return;
    if (form.dataset.busy) return notice("Wait for the run to end, or stop it.");
    const run = await call("runs", { body: { agent: agents.value, input: input.value, session } });
    session = run.session;
    history.replaceState(null, "", link("chat", { session }));
    for (const voided of turns.querySelectorAll(".approval")) voided.remove();
    add({ ...run, title: input.value }).catch(report);
    input.value = "";
    scrollTo(0, document.body.scrollHeight);
  });
  input.onkeydown = (event) => {
    // With an input method, as for Chinese, Enter chooses a word.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send.click();
  };
  const form = el("div.composer", input, send);
  const top = el("div.row", agents, el("span.grow"), inspect, el("a", { href: "#chat" }, "New chat"));
  page.classList.add("chat");
  page.append(top, empty, turns, form);
  input.focus();
  if (!session) return;
  const { data } = await call(`runs?${query({ session, user: state.me.user })}`, { signal });
  agents.value = data[0]?.agent ?? agents.value;
  for (const run of data.reverse()) await add(run);
}
