// A click decides only what the person was looking at. So a button that has just arrived under
// a resting pointer does nothing for a moment.

const MOMENT = 800; // milliseconds

let pointer = null;
let underIt = null;
const arrived = new WeakSet();

const decidingButtonAt = ({ x, y }) => document.elementFromPoint(x, y)?.closest(".decides") ?? null;

for (const kind of ["pointermove", "pointerdown"]) {
  addEventListener(kind, (event) => {
    const hasMoved = event.clientX !== pointer?.x || event.clientY !== pointer?.y;
    pointer = { x: event.clientX, y: event.clientY };
    if (hasMoved) underIt = decidingButtonAt(pointer);
  });
}

/** Call it whenever the page may have moved by itself. */
export function noticeArrivals() {
  const button = pointer && decidingButtonAt(pointer);
  if (button && button !== underIt) {
    arrived.add(button);
    button.ariaDisabled = "true";
    setTimeout(() => {
      arrived.delete(button);
      button.ariaDisabled = null;
    }, MOMENT);
  }
  underIt = button;
}

/** `detail` counts the clicks of a double click, and is 0 for the keyboard. */
export const isMeant = (click) =>
  click.detail === 0 || (click.detail === 1 && !arrived.has(click.currentTarget));
