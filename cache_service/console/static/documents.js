// Documents, and the questions whose answers their revisions ended.

import { audienceTags, card, count, el, link, moment, muted, pager, panel } from "./dom.js";
import { table, tag, text } from "./dom.js";
import { searchable } from "./search.js";
import { call } from "./service.js";

const HEADINGS = ["Document", "Version", "Announced", "Cited at", "Current entries", "Ended"];

function version(item) {
  if (item.deleted) return tag("deleted", "bad");
  if (item.is_collection) return tag("collection");
  if (!item.announced) return tag("never announced");
  return item.version == null ? tag("changed, with no version") : tag(item.version);
}

const cells = (item) => [
  text(item.id),
  version(item),
  moment(item.time),
  item.cited_versions.map((cited) => tag(cited)),
  count(item.current),
  item.ended
    ? [
        link(
          `${count(item.ended)} question${item.ended > 1 ? "s" : ""}`,
          `ended/${encodeURIComponent(item.id)}`,
        ),
        item.questions.map(({ query }) => text(query, "muted")),
      ]
    : "0",
];

export async function documents() {
  async function render({ search, offset = 0 }, go) {
    const page = await call("documents", { search, offset });
    if (offset && !page.items.length) return render({ search }, go);
    const empty = search ? "Nothing matches." : "No documents yet.";
    return [
      table(HEADINGS, page.items.map(cells), empty, page.items.map((item) => item.id)),
      pager(page, offset, (to) => go({ offset: to })),
    ];
  }
  return card("Documents", await searchable("documents", "Part of a document id", render));
}

export async function ended(_, id) {
  const view = panel(async (offset) => {
    const page = await call("ended", { id, offset });
    const rows = page.items.map((item) => [
      text(item.query),
      audienceTags(item.audience),
      item.answered ? tag("answered again", "good") : tag("no answer", "bad"),
    ]);
    return [table(["Question", "For", "Now"], rows, "None."), pager(page, offset, view.show)];
  });
  const command = el("code", {}, "cache-service stats --lost");
  return card(
    "Ended questions",
    text(id, "question"),
    muted("Its revisions ended their answers. ", command, " writes them as a file to warm from."),
    await view.show(0),
  );
}
