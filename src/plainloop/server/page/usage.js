// Tokens and cost over the last 30 days, what is left today, and for an operator who spent it.

import { link } from "./address.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { dotted, money, number, percent, tokensOf, utcDay } from "./format.js";
import { asNumber } from "./json.js";
import { choice, failure, legend, loading, tile, viewHeading } from "./parts.js";
import { attempt } from "./problems.js";
import { scroller } from "./scrolling.js";
import { state } from "./state.js";
import { t } from "./words.js";

const sum = (days, name) => days.reduce((total, day) => total + day[name], 0);

export function enterUsage() {
  const usage = (state.usage = { user: state.values.user, days: null, users: null, problem: null });
  async function load() {
    const values = { user: usage.user };
    const [days, users] = await Promise.all([
      call("usage", { values }),
      call("spending", { values }),
    ]);
    Object.assign(usage, { days: days.data, users: users.data });
  }
  return attempt(usage, load, (text) => (usage.problem = text));
}

export function usageView() {
  const { user, days, problem } = state.usage;
  const whose = user ?? (state.me.operator ? t("Everyone") : state.me.user);
  return [
    viewHeading(
      t("Usage"),
      h("span.muted.clip", t("{name}, the last 30 days (UTC)", { name: whose })),
      user !== undefined && h("a", { href: link("usage") }, t("See everyone")),
    ),
    scroller(
      { isWide: true },
      problem ? failure(problem, enterUsage) : days ? report(state.usage) : loading(),
    ),
  ];
}

function report({ user, days, users }) {
  const unpriced = sum(days, "unpriced_requests");
  const total = {
    input_tokens: sum(days, "input_tokens"),
    output_tokens: sum(days, "output_tokens"),
  };
  return [
    h(
      "div.tiles",
      tile(
        t("Tokens"),
        number(tokensOf(total)),
        t("{figure} today", { figure: number(tokensOf(days.at(-1))) }),
      ),
      tile(
        t("Cost"),
        money(sum(days, "cost")),
        t("{figure} today", { figure: money(days.at(-1).cost) }),
        unpriced > 0 &&
          h("p", t("Requests with no known price, left out: {n}", { n: number(unpriced) })),
      ),
      user === undefined && quotas(users.find((spender) => spender.user === state.me.user)),
    ),
    h("div.beside", chart(days), byDay(days)),
    state.me.operator && byUser(users),
  ];
}

function quotas(mine) {
  const { tokens_per_day: tokens, cost_per_day: cost } = state.me;
  const left = (label, figure, limit, format) =>
    tile(
      label,
      format(figure),
      h("progress", { value: asNumber(figure), max: asNumber(limit), "aria-label": label }),
      t("of {limit}. It renews at 00:00 UTC.", { limit: format(limit) }),
    );
  return [
    tokens && left(t("Tokens left today"), mine?.tokens_left ?? tokens, tokens, number),
    cost && left(t("Money left today"), mine?.cost_left ?? cost, cost, money),
    !tokens && !cost && tile(t("Your quota"), t("No limit")),
  ];
}

/** The table beside it has the same figures, so a screen reader can pass it over. */
function chart(days) {
  const isTokens = state.chart === "tokens";
  const format = isTokens ? number : money;
  const partsOf = (day) =>
    isTokens ? { output: day.output_tokens, input: day.input_tokens } : { input: day.cost };
  const totalOf = (day) => (isTokens ? tokensOf(day) : day.cost);
  const highest = Math.max(...days.map(totalOf));
  const column = (day) =>
    h(
      "div.column",
      { title: `${utcDay(day.day)}: ${format(totalOf(day))}` },
      Object.entries(partsOf(day)).map(([kind, value]) =>
        h("span", { class: kind, style: { height: percent(value, highest) } }),
      ),
    );
  return h(
    "section.card.chart",
    h(
      "header",
      choice(
        { tokens: t("Tokens"), cost: t("Cost") },
        state.chart,
        (chosen) => (state.chart = chosen),
      ),
      isTokens && legend({ input: t("Input"), output: t("Output") }),
    ),
    h(
      "div.plot",
      { "aria-hidden": true },
      h("span.muted", format(highest)),
      h("div.columns", days.map(column)),
      h("div.ends.muted", h("span", utcDay(days[0].day)), h("span", utcDay(days.at(-1).day))),
    ),
  );
}

const spent = (row) => [number(row.input_tokens), number(row.output_tokens), money(row.cost)];

function byDay(days) {
  const shown = days.filter((day) => tokensOf(day) > 0 || day === days.at(-1)).reverse();
  const heads = [t("Day"), t("Input"), t("Output"), t("Cost")];
  return table(
    t("By day"),
    heads,
    shown.map((day) => [utcDay(day.day), ...spent(day)]),
  );
}

function byUser(users) {
  const heads = [t("User"), t("Input"), t("Output"), t("Cost"), t("Left today")];
  const rows = users.map((one) => {
    const left = [
      one.tokens_left !== null && number(one.tokens_left),
      one.cost_left !== null && money(one.cost_left),
    ];
    const name = h("a", { href: link("usage", { user: one.user }) }, one.user);
    return [name, ...spent(one), dotted(...left) || t("No limit")];
  });
  return table(t("By user"), heads, rows);
}

const table = (title, heads, rows) =>
  h(
    "section.card.ledger",
    { tabindex: 0, "aria-label": title },
    h(
      "table",
      h("caption", title),
      h(
        "thead",
        h(
          "tr",
          heads.map((head) => h("th", { scope: "col" }, head)),
        ),
      ),
      h(
        "tbody",
        rows.map(([first, ...rest]) =>
          h(
            "tr",
            h("th", { scope: "row" }, first),
            rest.map((cell) => h("td", cell)),
          ),
        ),
      ),
    ),
  );
