// A call that waits for a person, and the inbox of them.

import { call, state } from "./api.js";
import { button, el, link, visible } from "./dom.js";

export async function waiting() {
  const { data } = await call("approvals");
  document.querySelector("#waiting").textContent = data.length || "";
  return data;
}

export function approval(pending, decided) {
  const shown = visible(JSON.stringify(pending.arguments, null, 2));
  const rows = Math.min(16, shown.split("\n").length + 1);
  const text = el("pre", shown);
  const editor = el("textarea.code", { value: shown, rows, hidden: true, ariaLabel: "Arguments" });
  const reason = el("input", { placeholder: "Reason (optional)", ariaLabel: "Reason" });

  async function decide(decision) {
    let body = JSON.stringify({ decision, reason: reason.value || null });
    if (decision === "approve" && editor.value !== shown) {
      try {
        JSON.parse(editor.value);
      } catch (error) {
        throw new Error(`The arguments are not JSON: ${error.message}`);
      }
      body = `${body.slice(0, -1)},"arguments":${editor.value}}`; // as typed, so no number is rounded
    }
    try {
      await call(`approvals/${pending.id}`, { body });
    } catch (error) {
      if (error.status === 409) decided(); // someone else was quicker
      throw error;
    }
    decided();
    await waiting();
  }

  const edit = button("button", "Edit", () => {
    text.hidden = edit.hidden = true;
    editor.hidden = false;
    editor.focus();
  });
  const place = link("session", { id: pending.session, user: pending.user });
  const facts = [pending.agent, state.me.operator && pending.user].filter(Boolean).join(" · ");
  const doubt = "In doubt: this call was started before, and may have taken effect. Check first.";
  return el(
    "section.card.approval",
    el("div.row", el("strong", visible(pending.name)), el("span.muted.grow", facts), el("a", { href: place }, "Session")),
    pending.in_doubt && el("p.doubt", doubt),
    pending.reason && el("p.why", `Why: ${visible(pending.reason)}`),
    pending.preview && el("pre", visible(pending.preview)),
    text,
    editor,
    state.me.may_approve
      ? el(
          "div.row.actions",
          reason,
          edit,
          button("button.danger", "Deny", () => decide("deny")),
          button("button.primary", "Approve", () => decide("approve")),
        )
      : el("p.muted", "An operator has to decide this."),
  );
}

export async function inbox(page, _, signal) {
  const [list, cards] = [el("div.stack"), new Map()];
  const empty = el("p.empty", { hidden: true }, "Nothing is waiting for approval.");
  page.append(el("h1", "Approvals"), list, empty);

  // Cards stay as they are, so an edit in progress is not lost.
  async function refresh() {
    const pending = await waiting();
    for (const [id, card] of cards) card.hidden = !pending.some((item) => item.id === id);
    for (const item of pending.filter((item) => !cards.has(item.id))) {
      cards.set(item.id, list.appendChild(approval(item, refresh)));
    }
    empty.hidden = pending.length > 0;
  }
  const timer = setInterval(() => document.hidden || refresh().catch(() => {}), 5000);
  signal.addEventListener("abort", () => clearInterval(timer));
  await refresh();
}
