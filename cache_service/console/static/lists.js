// Entries and documents.

import { audienceTags, button, card, count, el, moment, pager, panel } from "./dom.js";
import { table, tag, text, tight } from "./dom.js";
import { call, deleteEntry } from "./service.js";

async function searchable({ title, route, hint, headings, cells }) {
  const named = { placeholder: hint, "aria-label": hint };
  const input = el("input", { type: "search", maxlength: 200, ...named });
  const view = panel(async function load(search, offset) {
    const page = await call(route, { search, offset });
    if (offset && !page.items.length) return load(search, 0);
    const rows = page.items.map((item) => cells(item, () => view.show(search, offset)));
    return [
      table(headings, rows, search ? "Nothing matches." : `No ${route} yet.`),
      pager(page, offset, (next) => view.show(search, next)),
    ];
  });
  const onsubmit = () => view.show(input.value, 0);
  const form = el("form", { class: "row", onsubmit }, input, el("button", {}, "Search"));
  return card(title, el("div", { class: "stack" }, form, await view.show("", 0)));
}

export const entries = () =>
  searchable({
    title: "Entries",
    route: "entries",
    hint: "Words in a question, answer, scope, user or document id",
    headings: ["Question and answer", "For", "Cites", "State", "Stored", ""],
    cells: (entry, refresh) => [
      [text(entry.query), text(entry.answer, "answer")],
      audienceTags(entry.audience),
      Object.entries(entry.documents).map(([id, at]) => tag(at == null ? id : `${id} @ ${at}`)),
      tag(entry.state, entry.state === "live" ? "good" : "bad"),
      tight(moment(entry.created), el("div", { class: "muted" }, `to ${moment(entry.expires)}`)),
      tight(
        button("Try", () => (location.hash = `try/${entry.id}`)),
        button("Delete", () => remove(entry, refresh), { class: "bad" }),
      ),
    ],
  });

async function remove(entry, refresh) {
  if (!confirm(`Delete this entry?\n\n${entry.query.slice(0, 200)}`)) return;
  await deleteEntry(entry.id).finally(refresh);
}

function version(item) {
  if (item.deleted) return tag("deleted", "bad");
  if (item.is_collection) return tag("collection");
  if (!item.announced) return tag("never announced");
  return item.version == null ? tag("changed, with no version") : text(item.version);
}

export const documents = () =>
  searchable({
    title: "Documents",
    route: "documents",
    hint: "Part of a document id",
    headings: ["Document", "Version", "Announced", "Cited at", "Current entries", "Stale entries"],
    cells: (item) => [
      text(item.id),
      version(item),
      moment(item.time),
      item.cited_versions.map((cited) => tag(cited)),
      count(item.current),
      count(item.stale),
    ],
  });
