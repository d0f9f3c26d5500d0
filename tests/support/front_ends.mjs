// The real clients, driven by one JSON line at a time. Each line is answered with one.
import { createInterface } from "node:readline";
import * as ai from "ai";
import { HttpAgent } from "@ag-ui/client";
import { cancel, load, options } from "./support.js";
import { ask } from "./thread.js";

const realFetch = fetch;
const clients = [];
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // AG-UI logs the errors that it throws

// What `useChat` keeps, without React.
class State {
  status = "ready";
  snapshot = (value) => structuredClone(value);
  pushMessage = (message) => (this.messages = [...this.messages, this.snapshot(message)]);
  popMessage = () => (this.messages = this.messages.slice(0, -1));
  replaceMessage = (at, message) => (this.messages = this.messages.with(at, this.snapshot(message)));
}

const conditions = {
  manual: options.sendAutomaticallyWhen,
  sdk: (chat) =>
    ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
    ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
};

async function useChat({ url, headers, id, messages, condition = "manual", outputs = {} }) {
  if (messages.length) await ai.validateUIMessages({ messages });
  const seen = { asked: [], requests: 0 };
  const counting = (...request) => (seen.requests++, realFetch(...request));
  const chat = new ai.AbstractChat({
    id,
    state: Object.assign(new State(), { messages }),
    transport: new ai.DefaultChatTransport({ api: url, headers, fetch: counting }),
    sendAutomaticallyWhen: conditions[condition],
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      seen.asked.push(toolName);
      if (toolName in outputs) chat.addToolOutput({ toolCallId, ...outputs[toolName] });
    },
  });
  const look = () => {
    const busy = chat.isRequestInProgress();
    const { status, messages, error } = chat;
    return { ...seen, busy, status, messages, error: error?.message ?? null };
  };
  return { target: chat, look, fail: (error) => warnings.push(String(error)) };
}

function agUi({ url, headers, id, messages }) {
  const agent = new HttpAgent({ url, headers, threadId: id, initialMessages: messages });
  const seen = { events: [], error: null };
  agent.subscribe({
    onRunInitialized: () => void Object.assign(seen, { events: [], error: null }),
    onEvent: ({ event }) => void seen.events.push(event),
  });
  const look = () => ({ ...seen, messages: agent.messages, interrupts: agent.pendingInterrupts });
  return { target: agent, look, fail: (error) => (seen.error = error.message) };
}

const commands = {
  async open(kind, settings) {
    const client = await (kind === "ai-sdk" ? useChat : agUi)(settings);
    return clients.push({ ...client, calls: 0 }) - 1;
  },
  begin(number, method, values) {
    const client = clients[number];
    client.calls++;
    (async () => client.target[method](...values))().catch(client.fail).finally(() => client.calls--);
  },
  look(number) {
    const { calls, look } = clients[number];
    const seen = look();
    const found = { ...seen, busy: Boolean(seen.busy || calls), warnings };
    warnings = [];
    return found;
  },
  // The manual's examples, as a page on that site would run them.
  async example(site, headers) {
    globalThis.fetch = (path, init = {}) =>
      realFetch(site + path.replace("/agents", ""), { ...init, headers: { ...init.headers, ...headers } });
    const thread = await ask("example", "Refund A1", () => true);
    return { thread, loaded: await load("example"), stopped: (await cancel("example")).status };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...values] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: (await commands[name](...values)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error.stack).slice(0, 3000) }));
  }
}
