// Line drawings on a grid of 24.

import { h } from "./dom.js";

const PATHS = {
  chat: "M4 5h16v11H9l-5 4z",
  approvals: "M4 13l2.5-8h11l2.5 8v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  sessions: "M4 6h16M4 12h16M4 18h10",
  usage: "M5 20v-8M12 20V4M19 20v-12",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  attach: "M17 8v8a5 5 0 0 1-10 0V7a3.3 3.3 0 0 1 6.6 0v9a1.6 1.6 0 0 1-3.2 0V8",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  close: "M6 6l12 12M18 6L6 18",
  rename: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  fork: "M12 21v-7L5 6M12 14l7-8M5 11V6h5M19 11V6h-5",
  delete: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l4 4",
  fold: "M9 6l6 6-6 6",
  check: "M5 13l4 4L19 7",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.01",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
