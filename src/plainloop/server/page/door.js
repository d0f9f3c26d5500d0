// Signing in: with a key, or where the product has its own sign-in, by its cookies.

import { call } from "./api.js";
import { h } from "./dom.js";
import { button, problem } from "./parts.js";
import { explained, showDoorIfShut } from "./problems.js";
import { redraw, state } from "./state.js";
import { t } from "./words.js";

let lastUser = null;

/** `begin` is called once the service knows who this is. */
export async function signIn(begin) {
  try {
    const me = await call("me");
    state.agents = (await call("models")).data.map((model) => model.id);
    if (state.key) sessionStorage.setItem("key", state.key);
    if (lastUser !== null && lastUser !== me.user) return location.reload(); // to forget the other's
    lastUser = me.user;
    Object.assign(state, { me, door: null, typedKey: "" });
    begin();
  } catch (error) {
    state.door = null;
    if (!showDoorIfShut(error)) state.door = { kind: "away", said: explained(error) };
  }
  redraw();
}

export function signOut() {
  sessionStorage.clear();
  location.replace(location.pathname);
}

export function doorView(begin) {
  const { kind, said } = state.door;
  const again = button("button.primary", () => signIn(begin), t("Try again"));
  const ways = {
    key: () => [h("h1", t("Sign in")), problem(said), keyForm(begin)],
    site: () => [
      h("h1", t("Sign in to the site")),
      h("p.muted", t("This page uses the site's own sign-in. Sign in there, then come back.")),
      h("div.controls", h("a.button", { href: "/", target: "_blank" }, t("Open the site")), again),
    ],
    away: () => [h("h1", t("This could not be loaded")), problem(said), again],
  };
  return h(
    "main.door",
    h("section.card", h("img", { src: "page/icon.svg", alt: "plainloop" }), ways[kind]()),
  );
}

function keyForm(begin) {
  function submit(event) {
    event.preventDefault();
    state.key = state.typedKey.trim() || null;
    return signIn(begin);
  }
  return h(
    "form",
    { onsubmit: submit },
    h("label", { for: "key" }, t("Key")),
    h("input", {
      id: "key",
      type: "password",
      value: state.typedKey,
      placeholder: "pl_…",
      autocomplete: "off",
      whenAdded: (node) => node.focus(),
      oninput: (event) => (state.typedKey = event.target.value),
    }),
    h("button.primary", t("Sign in")),
    h(
      "p.muted",
      t("The service's first start prints a key. Whoever runs it can make more with:"),
      h("code", "plainloop keys create USER"),
    ),
  );
}
