// Figures, times and texts as people are shown them.

import { asNumber } from "./json.js";
import { locale, t } from "./words.js";

const NUMBER = new Intl.NumberFormat(locale);
const MOMENT = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "short" });
const TIME = new Intl.DateTimeFormat(locale, { timeStyle: "short" });
const DATE = new Intl.DateTimeFormat(locale, { month: "short", day: "numeric" });
const UTC_DATE = new Intl.DateTimeFormat(locale, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

export const number = (value) => NUMBER.format(value?.rawJSON ?? value);

export function money(given) {
  if (given === null) return t("cost unknown");
  const cost = asNumber(given);
  if (cost === 0 || cost >= 1) return `$${cost.toFixed(2)}`;
  return `$${cost.toFixed(cost < 0.00005 ? 6 : 4)}`; // so that only nothing looks like nothing
}

export function duration(seconds) {
  if (seconds < 1) return t("{n} ms", { n: Math.round(seconds * 1000) });
  if (seconds < 120) return t("{n} s", { n: seconds.toFixed(1) });
  if (seconds < 7200) return t("{n} min", { n: Math.round(seconds / 60) });
  return t("{n} h", { n: number(Math.round(seconds / 3600)) });
}

export const moment = (time) => MOMENT.format(time * 1000);

/** The time if it is today, and otherwise the date. */
export function briefly(time) {
  const isToday = new Date(time * 1000).toDateString() === new Date().toDateString();
  return (isToday ? TIME : DATE).format(time * 1000);
}

export const utcDay = (day) => UTC_DATE.format(new Date(day));

export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;

export const inAndOut = (usage) =>
  t("{read} in, {written} out", {
    read: number(usage.input_tokens),
    written: number(usage.output_tokens),
  });

export const percent = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;

export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** A message's text ends with a mark, such as "[file 1]", for each thing that is attached. */
export const withoutMarks = (text) => text.replace(/(?:(?:^|\n)\[(?:image|file) \d+\])+$/, "");

/** For what a person must judge: characters that hide or reorder text show as escapes. */
export const visible = (text) =>
  text.replace(/(?![\n\t ])[\p{C}\p{Z}]/gu, (found) => found.split("").map(escaped).join(""));

const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
