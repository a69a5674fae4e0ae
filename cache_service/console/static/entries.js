// The list of entries.

import { PAGE, action, audienceTags, button, card, count, el, moment, muted, pager } from "./dom.js";
import { table, tag, text, tight } from "./dom.js";
import { importCard } from "./faq.js";
import { searchable } from "./search.js";
import { call, deleteEntry } from "./service.js";
import { firstStep } from "./start.js";

const HEADINGS = ["Question and answer", "For", "Cites", "State", "Hits", "Stored", ""];

export const stateTag = ({ state }) => tag(state, state === "live" ? "good" : "bad");
export const goTo = (page, id) => (location.hash = `${page}/${encodeURIComponent(id)}`);

/** Returns whether the entry is gone. Someone else may have deleted it first. */
export async function remove(entry) {
  if (!confirm(`Delete this entry?\n\n${entry.query.slice(0, 200)}`)) return false;
  await deleteEntry(entry.id).catch((error) => {
    if (error.status !== 404) throw error;
  });
  return true;
}

const cells = (entry, refresh) => [
  [text(entry.query), text(entry.answer, "answer")],
  audienceTags(entry.audience),
  Object.entries(entry.documents).map(([id, at]) => tag(at == null ? id : `${id} @ ${at}`)),
  stateTag(entry),
  count(entry.hits),
  [moment(entry.created), el("div", { class: "muted" }, `to ${moment(entry.expires)}`)],
  tight(
    entry.form !== "embedding" && [
      button("Open", () => goTo("entry", entry.id)),
      button("Try", () => goTo("try", entry.id)),
    ],
    action("Delete", async () => (await remove(entry)) && refresh(), { class: "bad" }),
  ),
];

export async function entries(session) {
  let refresh;
  /** `starts` has, for each page up to this one, the number that its entries are before. */
  async function render({ search, starts = [null] }, go) {
    const page = await call("entries", { search, before: starts.at(-1) });
    if (!page.items.length && starts.length > 1) {
      return render({ search, starts: starts.slice(0, -1) }, go);
    }
    const offset = (starts.length - 1) * PAGE;
    const turn = (to) => go({ starts: to > offset ? [...starts, page.next] : starts.slice(0, -1) });
    refresh = () => go({ starts });
    const rows = page.items.map((entry) => cells(entry, refresh));
    const keys = page.items.map((entry) => entry.id);
    return [
      table(HEADINGS, rows, search ? "Nothing matches." : "No entries yet.", keys),
      !search && !rows.length && firstStep(session),
      pager({ ...page, more: page.next != null }, offset, turn),
      page.held > 0 && muted(`Entries and further wordings stored: ${count(page.held)}.`),
    ];
  }
  const hint = "Words in a question, answer, scope, user or document id";
  const list = card("Entries", await searchable("entries", hint, render));
  return [list, importCard(session, () => refresh())];
}
