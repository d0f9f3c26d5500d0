// The page speaks English or Chinese, whichever the browser prefers.

import { CHINESE } from "./chinese.js";

const preferred = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag)) ?? "en";

export const isChinese = /^zh/i.test(preferred);
export const locale = isChinese ? "zh-CN" : preferred;

/** As in t("Approved by {name}", {name}). */
export function t(english, values = {}) {
  const text = (isChinese && CHINESE[english]) || english;
  return text.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}
