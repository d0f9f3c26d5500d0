// The service's own API. Addresses are relative, so the page works wherever it is mounted.

export const state = { key: sessionStorage.getItem("key"), me: null, agents: [] };

export async function request(path, { body, method, headers, signal } = {}) {
  const response = await fetch(`v1/${path}`, {
    method: method ?? (body ? "POST" : "GET"),
    headers: { Authorization: `Bearer ${state.key}`, ...headers },
    body: typeof body === "string" ? body : JSON.stringify(body),
    signal,
  });
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  const error = new Error(said?.error?.message ?? `The service answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

/** Keeps whole numbers that are too large for JavaScript, so that a person sees the real ones. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON
      ? JSON.rawJSON(context.source)
      : value,
  );

export const call = async (path, options) => parse(await (await request(path, options)).text());

export const query = (values) => new URLSearchParams(values).toString();

/** A run's events, reconnecting until its end. EventSource cannot send a key. */
export async function* events(run, after, signal) {
  for (let pause = 500; ; pause = Math.min(2 * pause, 10_000)) {
    try {
      const headers = { "Last-Event-ID": after };
      const response = await request(`runs/${run}/events`, { headers, signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let part, rest = ""; !(part = await reader.read()).done; pause = 500) {
        const lines = part.value.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop();
        for (const line of lines.filter((line) => line.startsWith("data: "))) {
          const event = parse(line.slice(6));
          after = event.id ?? after;
          yield event;
          if (event.type === "end") return;
        }
      }
      const result = await call(`runs/${run}`, { signal });
      if (!["queued", "running"].includes(result.status)) {
        return yield { type: "end", id: after, data: result };
      }
    } catch (error) {
      if (signal.aborted || (error.status < 500 && error.status !== 429)) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
