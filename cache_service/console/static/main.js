// Signing in, and moving between pages.

import { documents, ended } from "./documents.js";
import { button, card, el, field, form, muted, panel, reporting, tag } from "./dom.js";
import { entries } from "./entries.js";
import { entry } from "./entry.js";
import { replaceKeepingFocus } from "./focus.js";
import { misses } from "./misses.js";
import { overview } from "./overview.js";
import { review } from "./review.js";
import { call, key } from "./service.js";
import { whereKeysAre } from "./start.js";
import { trial } from "./trial.js";

const PAGES = {
  overview: { title: "Overview", render: overview },
  misses: { title: "Misses", render: misses },
  review: { title: "Review", render: review },
  entries: { title: "Entries", render: entries },
  entry: { under: "entries", render: entry },
  documents: { title: "Documents", render: documents },
  ended: { under: "documents", render: ended },
  try: { title: "Try a question", render: trial },
};
const REFUSALS = {
  401: "That key is not valid: it is not in the settings that the service is running with.",
  403: "That key lacks the admin role.",
};
const RETRY_MS = 3000;

const [nav, who] = [document.querySelector("nav"), document.getElementById("who")];
const content = panel((render) => render());
document.querySelector("main").replaceChildren(content.element);
let [visits, signedIn, retry] = [0, false, null];

async function signIn() {
  signedIn = false;
  key.forget();
  nav.replaceChildren();
  who.replaceChildren();
  const input = el("input", { type: "password", required: true, autocomplete: "off" });
  async function submit() {
    const typed = input.value.trim();
    if (!/^[!-~]+$/.test(typed)) throw new Error("A key is printable ASCII without spaces.");
    key.set(typed);
    await open();
  }
  const fields = form(
    submit,
    muted("Enter a key with the admin role. It opens its own tenant, and stays in this tab."),
    field("API key", input),
    el("button", { class: "primary" }, "Open"),
    muted(whereKeysAre()),
  );
  await content.show(() => el("div", { class: "narrow" }, card("Sign in", fields)));
  input.focus();
}

function signOut() {
  key.forget();
  location.replace(location.pathname);
}

function showHeader(session, names, current) {
  const links = names
    .filter((name) => PAGES[name].title)
    .map((name) => {
      // A link to the address already shown changes no hash.
      const onclick = () => location.hash === `#${name}` && open();
      const attributes = { href: `#${name}`, "aria-current": name === current && "page", onclick };
      return el("a", attributes, PAGES[name].title);
    });
  replaceKeepingFocus(nav, links);
  replaceKeepingFocus(who, [
    el("strong", {}, session.tenant),
    tag(`${session.mode} mode`),
    ...(session.scopes ?? []).map((scope) => tag(`scope: ${scope}`)),
    key.get() ? button("Sign out", signOut) : "",
  ]);
}

async function open() {
  const visit = ++visits;
  clearTimeout(retry);
  try {
    const session = await call("session");
    if (visit !== visits) return;
    signedIn = true;
    const names = Object.keys(PAGES).filter((name) => name !== "overview" || !session.scopes);
    const [wanted, argument = ""] = location.hash.slice(1).split("/");
    const shown = names.includes(wanted) ? wanted : names[0];
    showHeader(session, names, PAGES[shown].under ?? shown);
    await content.show(() => muted("Loading…"));
    await content.show(() => PAGES[shown].render(session, decodeURIComponent(argument)));
  } catch (error) {
    if (visit === visits) await failed(error);
  }
}

async function failed(error) {
  const offered = key.get();
  if (error.status in REFUSALS) {
    await signIn();
    // With no key, a 403 is about the address that the page was opened at.
    if (offered || error.status === 403) throw offered ? new Error(REFUSALS[error.status]) : error;
    return;
  }
  const passing = error.status === 0 || error.status >= 500;
  if (passing) retry = setTimeout(reporting(open), RETRY_MS);
  const words = passing ? "This page will load when the service is back." : error.message;
  await content.show(() => card("Not loaded", muted(words), button("Try again", open)));
  if (passing) throw error;
}

addEventListener("hashchange", reporting(open));
// A reload of the settings may have taken the key away.
addEventListener("unauthorized", () => signedIn && ((signedIn = false), reporting(open)()));
reporting(open)();
