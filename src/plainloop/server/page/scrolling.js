// Each address keeps its place. A chat that is at its end stays there as it grows.

import { here } from "./address.js";
import { h } from "./dom.js";
import { afterDrawing, entryOf, state } from "./state.js";

const NEAR = 60; // pixels from the end that still count as the end

const current = () => document.querySelector(".scroller");
const placeHere = () => entryOf(state.places, here(), () => ({ top: 0, isAtEnd: true }));

/** The part of a view that scrolls. */
export function scroller({ startsAtEnd = false, isWide = false }, ...children) {
  const place = placeHere();
  function remember({ target }) {
    place.top = target.scrollTop;
    place.isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR;
  }
  function restore(node) {
    afterDrawing(
      () => (node.scrollTop = startsAtEnd && place.isAtEnd ? node.scrollHeight : place.top),
    );
    node.addEventListener("scroll", remember, { passive: true });
  }
  return h(
    "div.scroller",
    { key: here(), whenAdded: restore },
    h("div.sheet", { class: isWide && "broad" }, children),
  );
}

export function followEnd({ always = false } = {}) {
  afterDrawing(() => {
    const node = current();
    if (node && state.view === "chat" && (always || placeHere().isAtEnd)) {
      node.scrollTop = node.scrollHeight;
    }
  });
}

/** For just before something is added above what the person is looking at. */
export function holdStill() {
  const node = current();
  const fromEnd = node.scrollHeight - node.scrollTop;
  afterDrawing(() => (node.scrollTop = node.scrollHeight - fromEnd));
}
