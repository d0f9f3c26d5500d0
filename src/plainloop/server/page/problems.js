// What goes wrong, in a person's words.

import { Refused } from "./api.js";
import { redraw, state } from "./state.js";
import { t } from "./words.js";

export function explained(error) {
  if (!(error instanceof Refused)) return error.message;
  if (error.status === 0)
    return t("The service did not answer. Check the connection, then try again.");
  if (error.status === 404) return t("That is no longer here. It may have been deleted.");
  if (error.status === 413) return t("That is too large to send. Try fewer or smaller files.");
  if (error.status === 429) return `${t("You have reached a limit.")} ${error.message}`;
  if (error.status >= 500) return t("The service has a problem. Try again in a moment.");
  return error.message || t("The service refused that.");
}

/** True if the service no longer knows who this is. What they have typed is kept. */
export function showDoorIfShut(error) {
  if (error.status !== 401) return false;
  const said =
    state.key && (state.me || sessionStorage.getItem("key"))
      ? t("Your key no longer works. It may have been revoked: ask for a new one.")
      : state.key && t("That key is not known here. Check that you copied all of it.");
  state.door ??= { kind: error.wantsKey ? "key" : "site", said };
  state.me = state.key = null;
  sessionStorage.removeItem("key");
  redraw();
  return true;
}

const showNotice = (text) => (state.notice = text);

/** Do something once at a time, and `tell` the person if it fails. */
export async function attempt(name, action, tell = showNotice) {
  if (state.busy.has(name)) return;
  state.busy.add(name);
  tell(null);
  redraw();
  try {
    await action();
  } catch (error) {
    if (!showDoorIfShut(error)) tell(explained(error));
  } finally {
    state.busy.delete(name);
    redraw();
  }
}
