// Tokens and cost for each of the last 30 days.

import { call, state } from "./api.js";
import { el, money, number } from "./dom.js";

/** `parts` gives a day's stacked values, from the bottom up. */
function chart(title, days, parts, format, note) {
  const totals = days.map((day) => parts(day).reduce((a, b) => a + b));
  const highest = Math.max(...totals);
  const bars = days.map((day, at) => {
    const label = `${day.day}: ${format(totals[at])}`;
    const pieces = parts(day).map((value) => {
      const piece = el("span");
      piece.style.height = `${(100 * value) / (highest || 1)}%`;
      return piece;
    });
    return el("div.bar", { title: label, ariaLabel: label, role: "img" }, pieces);
  });
  return el(
    "section.card",
    el("div.row", el("h2.grow", title), el("span.figure", format(totals.reduce((a, b) => a + b)))),
    el("div.muted.small", format(highest)),
    el("div.bars", bars),
    el("div.row.muted.small", el("span.grow", days[0].day), days.at(-1).day),
    note && el("p.muted.small", note),
  );
}

export async function usage(page) {
  const { data } = await call("usage");
  const { operator, tokens_per_day: tokens, cost_per_day: cost } = state.me;
  const unpriced = data.reduce((sum, day) => sum + day.unpriced_requests, 0);
  const legend = [el("span.key"), "input ", el("span.key.second"), "output"];
  const quotas = [tokens && `${number(tokens)} tokens`, cost && money(cost)].filter(Boolean);
  const quota = quotas.length ? ` Your quota is ${quotas.join(" and ")} a day.` : "";
  page.append(
    el("h1", "Usage"),
    el("p.muted", `${operator ? "Everyone's" : "Your"} last 30 days, in UTC.${quota}`),
    el(
      "div.stack",
      chart("Tokens", data, (day) => [day.input_tokens, day.output_tokens], number, legend),
      chart("Cost", data, (day) => [day.cost], money, unpriced > 0 && `Requests with no known price, left out: ${number(unpriced)}.`),
    ),
  );
}
