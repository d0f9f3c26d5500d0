// A call's arguments as labelled fields, and back again. What nobody has changed is never re-read.

import { h } from "./dom.js";
import { visible } from "./format.js";
import { indented, parseExactly } from "./json.js";
import { t } from "./words.js";

/** Any other value, and a text with hidden characters, is shown and typed as JSON. */
const isPlainText = (value) => typeof value === "string" && visible(value) === value;

export const shown = (value) => (isPlainText(value) ? value : visible(indented(value)));

/** The fields that a person has changed, as [name, text]. */
export function changesIn(form, given) {
  if (form.json !== null) return form.json === shown(given) ? [] : [["JSON", form.json]];
  return [...form.typed].filter(([name, text]) => text !== shown(given[name]));
}

/** Throws an Error for a person, if what they typed is not JSON where it has to be. */
export function edited(form, given) {
  if (form.json !== null) return read(form.json, t("The arguments are not valid JSON."));
  const changes = changesIn(form, given).map(([name, text]) => {
    const complaint = t("{name} must be a number, true, false or other JSON.", { name });
    return [name, isPlainText(given[name]) ? text : read(text, complaint)];
  });
  return { ...given, ...Object.fromEntries(changes) };
}

function read(text, complaint) {
  try {
    return parseExactly(text);
  } catch {
    throw new Error(complaint);
  }
}

/** With a `form` they can be changed. Those that differ from `original` say what they were. */
export function fields(id, values, { form, original = values }) {
  if (form && form.json !== null) {
    const type = (text) => (form.json = text);
    return h("div.fields", field(`${id}-json`, t("Arguments"), form.json, { type, isCode: true }));
  }
  const rows = Object.entries(values).map(([name, value], place) => {
    const text = form?.typed.get(name) ?? shown(value);
    const before = Object.hasOwn(original, name) ? shown(original[name]) : text;
    return field(`${id}-${place}`, visible(name), text, {
      type: form && ((typed) => form.typed.set(name, typed)),
      isCode: !isPlainText(value),
      was: text === before ? null : before,
    });
  });
  return h("div.fields", rows.length ? rows : h("p.muted", t("It has no arguments.")));
}

function field(id, label, value, { type, isCode, was = null }) {
  return h(
    "div.field",
    { class: was !== null && "changed" },
    h("label", { for: id }, label),
    h("textarea", {
      id,
      value,
      class: isCode && "code",
      rows: value.split("\n").length,
      readonly: !type,
      spellcheck: "false",
      oninput: type && ((event) => type(event.target.value)),
    }),
    was !== null && h("span.was.clip", { title: was }, t("was {value}", { value: was })),
  );
}
