// The address names a view and its values, so Back, reloading and links all work.

import { query } from "./api.js";
import { state } from "./state.js";

export const link = (view, values = {}) => `#${view}${query(values)}`;

export const here = () => link(state.view, state.values);

/** Of a conversation. Only someone else's has to say whose it is. */
export const linkTo = (view, { id, user }) =>
  link(view, { session: id, user: (user ?? "") === state.me.user ? null : (user ?? "") });

export function readAddress(views) {
  const [, name, values] = location.hash.match(/^#?([^?]*)\??(.*)/s);
  state.view = Object.hasOwn(views, name) ? name : "chat";
  state.values = Object.fromEntries(new URLSearchParams(values));
  state.lastAddress[views[state.view].tab] = here();
}

/** With no new entry in the browser's history. */
export function replaceAddress(address) {
  location.replace(`${location.pathname}${location.search}${address}`);
}
