// JSON whose numbers are never rounded. One that JavaScript cannot hold stays as its digits.

export const keepsDigits = "rawJSON" in JSON;

const parser = (isKept) => (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && isKept(value, context.source)
      ? JSON.rawJSON(context.source)
      : value,
  );

/** For the service's answers, whose ordinary numbers the page reckons with. */
export const parse = parser((value) => Math.abs(value) > Number.MAX_SAFE_INTEGER);

/** For what is only shown or passed on. Even `1.0` stays as it was written. */
export const parseExactly = parser((value, source) => String(value) !== source);

export const indented = (value) => JSON.stringify(value, null, 2);

export const asNumber = (value) => Number(value?.rawJSON ?? value);
