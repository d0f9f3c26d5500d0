// One request to the model: what it changed, and all of it, byte for byte.

import { call, request } from "./api.js";
import { named } from "./conversation.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { save } from "./files.js";
import { dotted, inAndOut, money, number } from "./format.js";
import { indented, parseExactly } from "./json.js";
import { button, choice, loading, problem } from "./parts.js";
import { attempt } from "./problems.js";
import { t } from "./words.js";

const MOST = 2_000_000; // characters on the screen. A request with a PDF can have many more.

export function openRequest(conversation, item) {
  const dialog = openDialog({ title: t("Request"), isLarge: true, view, item, form: "changes" });
  async function load() {
    const values = named(conversation);
    const found = await call(`changes/${item.seq}`, { values });
    const response = await request(`requests/${found.number}`, { values });
    const body = await response.text();
    Object.assign(dialog, {
      title: t("Request {n}", { n: found.number }),
      isExact: response.headers.get("Plainloop-Exact") === "true",
      found: { ...found, changes: found.changes.map(readable) },
      bodies: { exact: body, indented: indent(body) },
    });
  }
  return attempt(dialog, load, (text) => (dialog.problem = text));
}

const indent = (json) => indented(parseExactly(json));

const readable = (change) => ({
  ...change,
  removed: change.removed.map(indent),
  added: change.added.map(indent),
});

const cut = (text) =>
  text.length > MOST ? `${text.slice(0, MOST)}\n${t("… Download it for the rest.")}` : text;

function view(dialog) {
  const { item, found, bodies, form } = dialog;
  if (!found) return problem(dialog.problem) ?? loading();
  const forms = { changes: t("Changes"), indented: t("Indented"), exact: t("Exact bytes") };
  const proof = dialog.isExact
    ? t("Its hash matches what was sent.")
    : t("This release renders it differently.");
  return [
    h(
      "p.muted",
      dotted(
        item.model,
        item.usage && inAndOut(item.usage),
        item.usage && money(item.usage.cost ?? null),
        proof,
      ),
    ),
    item.failures.map(problem),
    h(
      "div.toolbar",
      choice(forms, form, (chosen) => (dialog.form = chosen)),
      button(
        "button.quiet",
        () => save(bodies.exact, `request-${found.number}.json`),
        t("Download"),
      ),
    ),
    h(
      "div.body",
      { key: form, tabindex: 0 },
      form === "changes" ? changes(found) : h("pre", cut(bodies[form])),
    ),
  ];
}

function changes({ previous, changes: listed }) {
  const same = (count) => count > 0 && h("p.same", t("{n} unchanged", { n: number(count) }));
  const since = previous
    ? t("Since request {n}", { n: previous })
    : t("It is this agent's first, so all of it is new.");
  return [
    h("p.same", listed.length ? since : t("It is the same as request {n}.", { n: previous })),
    listed.map((change) => [
      h("h3", change.field),
      same(change.same_before),
      change.removed.map((text) => h("del", h("pre.removed", cut(text)))),
      change.added.map((text) => h("ins", h("pre.added", cut(text)))),
      same(change.same_after),
    ]),
  ];
}
