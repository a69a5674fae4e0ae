// Builds the page from elements and text nodes. No string is ever read as markup.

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

/** Wraps an action, so that its failure is shown and an earlier one is cleared. */
export function reporting(action) {
  return async (event) => {
    const problem = document.getElementById("problem");
    if (event?.type === "submit") event.preventDefault();
    problem.textContent = "";
    try {
      await action(event);
    } catch (error) {
      problem.textContent = error.message;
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
    if (turn === latest) element.replaceChildren(...[content].flat().filter(Boolean));
    return element;
  }
  return { element, show };
}

export const card = (title, ...children) =>
  el("section", { class: "card", "aria-label": title }, el("h2", {}, title), children);
export const muted = (...children) => el("p", { class: "muted" }, children);
export const text = (value, kind = "") => el("div", { class: `text ${kind}` }, value);
export const tag = (value, kind = "") => el("bdi", { class: `tag ${kind}` }, value);
export const row = (...children) => el("div", { class: "row" }, children);
export const grid = (...children) => el("div", { class: "grid" }, children);
export const tight = (...children) => el("div", { class: "tight" }, children);
export const field = (label, input) => el("label", {}, el("span", {}, label), input);
export const button = (label, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, label);

export function table(headings, rows, empty) {
  if (!rows.length) return muted(empty);
  const line = (cells, kind) => el("tr", {}, cells.map((cell) => el(kind, {}, cell)));
  const body = el("tbody", {}, rows.map((cells) => line(cells, "td")));
  return el("table", {}, el("thead", {}, line(headings, "th")), body);
}

const PAGE = 25;

export function pager({ total, items }, offset, go) {
  if (!total) return null;
  return row(
    muted(`${count(offset + 1)}–${count(offset + items.length)} of ${count(total)}`),
    total > PAGE && [
      button("Previous", () => go(offset - PAGE), { disabled: offset === 0 }),
      button("Next", () => go(offset + PAGE), { disabled: offset + PAGE >= total }),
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
