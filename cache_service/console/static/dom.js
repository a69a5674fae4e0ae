// Builds the page from elements and text nodes. No string is ever read as markup.

import { replaceKeepingFocus } from "./focus.js";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), reporting(value));
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const showProblem = (words) => (document.getElementById("problem").textContent = words);

/** Wraps a listener, so that its failure is shown and an earlier one is cleared. */
export function reporting(listener) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    if (event?.currentTarget?.ariaDisabled === "true") return;
    showProblem("");
    try {
      await listener(event);
    } catch (error) {
      showProblem(error.message);
    }
  };
}

/** An element that `show` fills from `render`. A slow reply never replaces a later one. */
export function panel(render) {
  const element = el("div", { class: "stack" });
  let latest = 0;
  async function show(...args) {
    const turn = ++latest;
    const content = await render(...args);
    if (turn === latest) replaceKeepingFocus(element, [content].flat(Infinity).filter(Boolean));
    return element;
  }
  return { element, show };
}

/** What the tab keeps for a page, such as its search. None of it goes into a URL. */
export const kept = {
  get: (name, otherwise) => JSON.parse(sessionStorage.getItem(`page-${name}`)) ?? otherwise,
  set: (name, value) => sessionStorage.setItem(`page-${name}`, JSON.stringify(value)),
};

export const card = (title, ...children) =>
  el(
    "section",
    { class: "card", "aria-label": title, "data-key": title },
    el("h2", {}, title),
    children,
  );
export const muted = (...children) => el("p", { class: "muted" }, children);
export const text = (value, kind = "") => el("div", { class: `text ${kind}` }, value);
export const tag = (value, kind = "") => el("bdi", { class: `tag ${kind}` }, value);
export const row = (...children) => el("div", { class: "row" }, children);
export const grid = (...children) => el("div", { class: "grid" }, children);
export const tight = (...children) => el("div", { class: "tight" }, children);
export const field = (label, input) => el("label", {}, el("span", {}, label), input);
export const button = (label, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, label);

export const link = (label, page) => el("a", { href: `#${page}` }, label);

/** A button that changes something. A double click, or a key held down, presses it once. */
export function action(label, run, attributes = {}) {
  async function onclick(event) {
    if (event.detail > 1) return;
    const buttons = [...event.currentTarget.parentElement.querySelectorAll("button")];
    // A button that is `disabled` would lose the focus.
    for (const each of buttons) each.ariaDisabled = "true";
    try {
      await run();
    } finally {
      for (const each of buttons) each.ariaDisabled = null;
    }
  }
  const made = button(label, onclick, attributes);
  made.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  return made;
}

/** A form that is not sent again while it is being sent. */
export function form(submit, ...children) {
  let sending = false;
  async function onsubmit() {
    if (sending) return;
    sending = true;
    await submit().finally(() => (sending = false));
  }
  return el("form", { class: "stack", onsubmit }, children);
}

/** Text to paste somewhere else. A page served without TLS may only select it. */
export function copyable(words) {
  const block = el("pre", {}, words);
  async function copy({ currentTarget }) {
    getSelection().selectAllChildren(block);
    const copied = await navigator.clipboard?.writeText(words).then(() => true, () => false);
    currentTarget.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
  }
  return el("div", { class: "copyable" }, block, button("Copy", copy));
}

/** `keys` name the rows, so that the focus can follow one when the table is drawn again. */
export function table(headings, rows, empty, keys = []) {
  if (!rows.length) return muted(empty);
  const cell = (content, column) => el("td", { "data-label": headings[column] || null }, content);
  const line = (cells, index) => el("tr", { "data-key": keys[index] }, cells.map(cell));
  const head = el("thead", {}, el("tr", {}, headings.map((name) => el("th", {}, name))));
  return el("table", {}, head, el("tbody", {}, rows.map(line)));
}

export const PAGE = 25;

/** `total` is null where it is not known. `go` takes the offset of a page. */
export function pager({ total, items, more }, offset, go) {
  if (!items.length) return null;
  const last = offset + items.length;
  const onward = more ?? last < total;
  const turn = (label, to, able) => button(label, () => go(to), { "aria-disabled": `${!able}` });
  const range = `${count(offset + 1)}–${count(last)}`;
  return el(
    "div",
    { class: "row", "data-key": "pager" },
    muted(total == null ? range : `${range} of ${count(total)}`),
    (offset > 0 || onward) && [
      turn("Previous", offset - PAGE, offset > 0),
      turn("Next", offset + PAGE, onward),
    ],
  );
}

export const audienceTags = ({ scope, user, language }) => [
  tag(language),
  scope.map((name) => tag(`scope: ${name}`)),
  user != null && tag(`user: ${user}`),
];

const formatter = (options) => {
  const format = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "–" : format.format(value));
};
const cents = formatter({ style: "currency", currency: "USD" });
const fractions = formatter({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const rounded = formatter({ maximumSignificantDigits: 2 });

export const count = formatter({});
export const percent = formatter({ style: "percent", maximumFractionDigits: 1 });
export const score = formatter({ minimumFractionDigits: 3, maximumFractionDigits: 4 });
export const dollars = (value) => (value && Math.abs(value) < 0.01 ? fractions : cents)(value);
export const duration = (seconds) => (seconds == null ? "–" : `${rounded(seconds * 1000)} ms`);
export const moment = (seconds) =>
  seconds == null
    ? "–"
    : new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
