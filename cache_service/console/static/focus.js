// Keeps the keyboard's place when part of the page is drawn again.

const CONTROLS = "a[href], button, input, select, summary, textarea";

const controlsIn = (element) =>
  [...element.querySelectorAll(CONTROLS)].filter((control) => control.checkVisibility());

/** The names of the cards and rows that hold an element, the innermost first. */
function keysAround(element) {
  const holder = element.parentElement?.closest("[data-key]");
  return holder ? [holder.dataset.key, ...keysAround(holder)] : [];
}

/** The same control in the same row; else another in that row; else the one now in its place. */
export function replaceKeepingFocus(element, children) {
  const focused = document.activeElement;
  if (focused === element || !element.contains(focused)) {
    return element.replaceChildren(...children);
  }
  const [place, keys] = [controlsIn(element).indexOf(focused), keysAround(focused)];
  element.replaceChildren(...children);

  const controls = controlsIn(element);
  const beside = controls.filter((control) => `${keysAround(control)}` === `${keys}`);
  const same = beside.filter((control) => control.textContent === focused.textContent);
  const target =
    (controls.includes(focused) && focused) ||
    (same.includes(controls[place]) ? controls[place] : same[0]) ||
    beside.at(-1) ||
    controls[Math.min(place, controls.length - 1)];
  if (!target) element.tabIndex = -1;
  (target ?? element).focus({ preventScroll: true });
}
