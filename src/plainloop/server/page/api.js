// The service's own API. Addresses are relative, so the page works wherever it is mounted.

import { parse } from "./json.js";
import { state } from "./state.js";

/** Its `status` is 0 if no answer came. */
export class Refused extends Error {
  constructor(status, message, headers = new Headers()) {
    super(message);
    this.status = status;
    this.wantsKey = /^bearer/i.test(headers.get("WWW-Authenticate") ?? "");
    this.retryAfter = Number(headers.get("Retry-After"));
  }
}

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value !== null && value !== undefined);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(path, { values = {}, body, method, headers, signal } = {}) {
  const response = await overTheWire(
    fetch(`v1/${path}${query(values)}`, {
      method: method ?? (body ? "POST" : "GET"),
      headers: {
        ...(state.key && { Authorization: `Bearer ${encodeURIComponent(state.key)}` }),
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
      },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal,
    }),
  );
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  throw new Refused(response.status, said?.error?.message ?? "", response.headers);
}

export async function call(path, options) {
  const response = await request(path, options);
  return parse(await overTheWire(response.text()));
}

/** Server-sent events, and a null for any other sign of life. EventSource cannot send a key. */
export async function* events(path, options) {
  const response = await request(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { done, value } = await overTheWire(reader.read());
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield null;
    for (const line of lines) {
      if (line.startsWith("data: ")) yield parse(line.slice("data: ".length));
    }
  }
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

async function overTheWire(promise) {
  try {
    return await promise;
  } catch (error) {
    throw new Refused(0, error.message);
  }
}
