// The message that is being written, and sending it exactly once.

import { here, linkTo, replaceAddress } from "./address.js";
import { call } from "./api.js";
import { keyOf, lastTurn } from "./conversation.js";
import { attempt } from "./problems.js";
import { followEnd } from "./scrolling.js";
import { entryOf, state } from "./state.js";
import { t } from "./words.js";

const MAX_FILE = 20 * 2 ** 20;
const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** Its text and its key outlast a reload. Its files are too large for that. */
export function messageOf(conversation) {
  const place = `message ${conversation?.key ?? state.me.user}`;
  return entryOf(state.messages, place, () => ({
    place,
    text: "",
    files: [],
    agent: null,
    tried: null, // {what, key} of a try that the service may or may not have taken
    problem: null,
    ...JSON.parse(sessionStorage.getItem(place)),
  }));
}

export function change(message, changes) {
  const { place, text, agent, tried } = Object.assign(message, changes);
  try {
    if (text || tried) sessionStorage.setItem(place, JSON.stringify({ text, agent, tried }));
    else sessionStorage.removeItem(place);
  } catch {
    // The browser's storage is full. The message is still on the page.
  }
}

/** The same message gets the same key until it has been taken, even if it is typed again. */
function keyFor(message, agent) {
  const files = message.files.map((file) => [file.name, file.url.length]);
  const what = JSON.stringify([agent, message.text, files]);
  if (message.tried?.what !== what) {
    change(message, { tried: { what, key: crypto.getRandomValues(new Uint32Array(4)).join("-") } });
  }
  return message.tried.key;
}

export async function attach(message, chosen) {
  message.problem = null;
  for (const file of [...chosen]) {
    const url = file.size <= MAX_FILE && (await dataUrl(file));
    if (url)
      change(message, { files: [...message.files, { name: file.name, type: file.type, url }] });
    else message.problem = t("{name} cannot be read, or is over 20 MB.", { name: file.name });
  }
}

function dataUrl(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  return new Promise((resolve) => (reader.onloadend = () => resolve(reader.result)));
}

const part = ({ name, type, url }) =>
  IMAGES.includes(type)
    ? { type: "image_url", image_url: { url } }
    : { type: "file", file: { filename: name, file_data: url } };

/** The one that the conversation already has, if the service still serves it. */
export function fixedAgent(conversation) {
  const names = [lastTurn(conversation)?.served_as, conversation?.session?.agent];
  return names.find((name) => state.agents.includes(name));
}

export const agentFor = (conversation, message) =>
  fixedAgent(conversation) ??
  (state.agents.includes(message.agent) ? message.agent : state.agents[0]);

export function send(conversation) {
  const message = messageOf(conversation);
  const { text, files } = message;
  if (!text.trim() && !files.length) return;
  if (conversation && !conversation.turns) return; // its agent is not known yet
  const address = here();

  async function post() {
    const words = text.trim() ? [{ type: "text", text }] : [];
    const body = {
      agent: agentFor(conversation, message),
      input: files.length ? [...words, ...files.map(part)] : text,
      session: conversation?.id,
      steer: true, // or it would withdraw what waits
    };
    const headers = { "Idempotency-Key": keyFor(message, body.agent) };
    const run = await call("runs", { body, headers });
    // Whatever was added while it was on its way stays.
    const rest = {
      text: message.text.startsWith(text) ? message.text.slice(text.length) : message.text,
      files: message.files.filter((file) => !files.includes(file)),
    };
    change(message, { ...rest, tried: null });
    if (address !== here()) return;
    if (conversation) followEnd({ always: true });
    else openNew({ id: run.session, user: state.me.user }, message, rest);
  }
  return attempt(`send ${message.place}`, post, (said) => (message.problem = said));
}

function openNew(session, message, rest) {
  change(message, { text: "", files: [] });
  change(messageOf({ key: keyOf(session) }), rest);
  replaceAddress(linkTo("chat", session));
}
