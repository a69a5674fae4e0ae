// Signing in, and moving between pages.

import { button, card, el, field, muted, panel, reporting, tag } from "./dom.js";
import { documents, entries } from "./lists.js";
import { overview } from "./overview.js";
import { review } from "./review.js";
import { call, key } from "./service.js";
import { trial } from "./trial.js";

const PAGES = {
  overview: ["Overview", overview],
  review: ["Review", review],
  entries: ["Entries", entries],
  documents: ["Documents", documents],
  try: ["Try a question", trial],
};

const content = panel((render) => render());
document.querySelector("main").replaceChildren(content.element);

function signIn() {
  const input = el("input", { type: "password", required: true, autocomplete: "off" });
  async function submit() {
    const typed = input.value.trim();
    if (!/^[!-~]+$/.test(typed)) throw new Error("A key is printable ASCII without spaces.");
    key.set(typed);
    await open();
  }
  const form = el(
    "form",
    { class: "stack", onsubmit: submit },
    muted("Enter a key with the admin role. It opens its own tenant, and stays in this tab."),
    field("API key", input),
    el("button", { class: "primary" }, "Open"),
  );
  return el("div", { class: "narrow" }, card("Sign in", form));
}

function signOut() {
  key.forget();
  location.replace(location.pathname);
}

async function open() {
  const [nav, who] = [document.querySelector("nav"), document.getElementById("who")];
  let session;
  try {
    session = await call("session");
  } catch (error) {
    if (error.status !== 401 && error.status !== 403) throw error;
    const offered = key.get();
    key.forget();
    nav.replaceChildren();
    who.replaceChildren();
    await content.show(signIn);
    if (offered || error.status === 403) throw error;
    return;
  }
  const names = Object.keys(PAGES).filter((name) => name !== "overview" || !session.scopes);
  const [wanted, argument] = location.hash.slice(1).split("/");
  const shown = names.includes(wanted) ? wanted : names[0];
  nav.replaceChildren(
    ...names.map((name) =>
      el("a", { href: `#${name}`, "aria-current": name === shown && "page" }, PAGES[name][0]),
    ),
  );
  who.replaceChildren(
    el("strong", {}, session.tenant),
    tag(`${session.mode} mode`),
    ...(session.scopes ?? []).map((scope) => tag(`scope: ${scope}`)),
    key.get() ? button("Sign out", signOut) : "",
  );
  await content.show(() => muted("Loading…"));
  await content.show(() => PAGES[shown][1](session, argument));
}

addEventListener("hashchange", reporting(open));
reporting(open)();
