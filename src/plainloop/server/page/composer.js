// Where a message is written.

import { isActive, lastTurn, stop } from "./conversation.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { agentFor, attach, change, fixedAgent, messageOf, send } from "./message.js";
import { button, iconButton, problem } from "./parts.js";
import { focusOn, state } from "./state.js";
import { t } from "./words.js";

export function composer(conversation) {
  const turn = lastTurn(conversation);
  const isUnfinished = isActive(turn) || ["waiting", "interrupted"].includes(turn?.status);
  const stopper =
    isUnfinished && turn.run && button("button", () => stop(turn), icon("stop"), t("Stop"));
  if (conversation && conversation.user !== state.me.user) {
    const said = t("Only {name} can write here.", { name: conversation.user || t("its owner") });
    return h("div.dock", h("div.onlooker", h("span.muted", said), stopper));
  }
  const message = messageOf(conversation);
  const isSending = state.busy.has(`send ${message.place}`);
  const joinsRun = isUnfinished && !turn.is_flow;
  const isBlank = !message.text.trim() && !message.files.length;
  return h(
    "div.dock",
    problem(message.problem),
    h(
      "div.composer",
      {
        ondragover: (event) => event.preventDefault(),
        ondrop: (event) => take(event, event.dataTransfer, message),
      },
      message.files.length > 0 &&
        h(
          "div.files",
          message.files.map((file) => attached(message, file)),
        ),
      h("textarea", {
        value: message.text,
        rows: 1,
        "aria-label": t("Message"),
        placeholder: joinsRun ? t("Add a message to this run") : t("Write a message"),
        oninput: (event) => change(message, { text: event.target.value }),
        onkeydown: (event) => sendOnEnter(event, conversation),
        onpaste: (event) => take(event, event.clipboardData, message),
      }),
      h(
        "div.controls",
        picker(message),
        !fixedAgent(conversation) &&
          (!conversation || conversation.turns) &&
          agents(conversation, message),
        h("span.spacer"),
        stopper,
        h(
          "button.primary.square",
          {
            type: "button",
            "aria-label": t("Send"),
            "aria-disabled": isSending || isBlank,
            onclick: () => send(conversation),
          },
          icon("send"),
        ),
      ),
    ),
  );
}

function sendOnEnter(event, conversation) {
  // With an input method, as for Chinese, Enter chooses a word. Safari says so by the code 229.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  return send(conversation);
}

/** Files that are dropped or pasted. Text that comes with a picture of itself is pasted as text. */
function take(event, transfer, message) {
  if (!transfer.files.length || transfer.types.includes("text/plain")) return;
  event.preventDefault();
  return attach(message, transfer.files);
}

function picker(message) {
  async function chosen({ target }) {
    await attach(message, target.files);
    target.value = ""; // so that the same file can be chosen again
  }
  return [
    iconButton("attach", t("Attach files"), (event) => event.currentTarget.nextSibling.click()),
    h("input", { type: "file", multiple: true, hidden: true, onchange: chosen }),
  ];
}

function attached(message, file) {
  function remove() {
    change(message, { files: message.files.filter((other) => other !== file) });
    focusOn(".composer textarea");
  }
  const label = t("Remove {name}", { name: file.name });
  return h(
    "span.chip",
    icon("file"),
    h("span.clip", file.name),
    iconButton("close", label, remove),
  );
}

const agents = (conversation, message) =>
  h(
    "select",
    {
      "aria-label": t("Agent"),
      value: agentFor(conversation, message),
      onchange: (event) => change(message, { agent: event.target.value }),
    },
    state.agents.map((name) => h("option", { value: name }, name)),
  );
