// Importing an FAQ file. The service reads all of it, and the page then stores it row by row.

import { whyNotStored } from "./answer.js";
import { card, count, el, field, form, muted, row, table, text } from "./dom.js";
import { call, key, upload } from "./service.js";

const ENCODINGS = {
  "utf-8": "UTF-8",
  gb18030: "Simplified Chinese (GB18030, GBK)",
  cp950: "Traditional Chinese (Big5)",
  cp1252: "Western European (Windows-1252)",
  "utf-16": "UTF-16",
};
/** These are about one row. Any other failure would meet the next row too. */
const ROW_FAULTS = [400, 403, 413, 422];

const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const size = (bytes) =>
  bytes < 2 ** 20 ? counted(bytes, "byte") : `${count(bytes / 2 ** 20)} MiB`;

/** Why the row was not stored, or null if it was. */
async function store({ query, answer, wordings, fields }) {
  try {
    const { reason } = await call("store", { query, answer, wordings, ...fields });
    return reason === "stored" ? null : whyNotStored(reason);
  } catch (error) {
    if (ROW_FAULTS.includes(error.status)) return error.message;
    throw error;
  }
}

async function storeAll(items, showProgress) {
  const [stored, refused, owner] = [[], [], key.get()];
  for (const [done, item] of items.entries()) {
    showProgress(`Storing ${count(done + 1)} of ${count(items.length)}. Keep this tab open.`);
    try {
      if (key.get() !== owner) throw new Error("The key has changed.");
      const why = await store(item);
      (why ? refused : stored).push({ ...item, why });
    } catch (error) {
      const stopped =
        `Stopped at ${item.where}, with ${counted(items.length - done, "answer")} left. ` +
        `${error.message} Import the file again to finish.`;
      return { stored, refused, stopped };
    }
  }
  return { stored, refused };
}

function summary({ stored, refused }) {
  const wordings = stored.reduce((sum, item) => sum + item.wordings.length, 0);
  return (
    `Stored ${counted(stored.length, "answer")} with ${counted(wordings, "further wording")}. ` +
    `Refused ${count(refused.length)}.`
  );
}

function report({ stored, refused, stopped }, unused) {
  const list = (title, items, heading, last) => {
    const rows = items.map((item) => [text(item.query), text(item.where), last(item)]);
    const shown = table(["Question", "Where", heading], rows);
    const attributes = { open: items === refused, "aria-label": title };
    return items.length > 0 && el("details", attributes, el("summary", {}, title), shown);
  };
  return [
    stopped && text(stopped, "bad"),
    unused.length > 0 && text(`Columns that were not read: ${unused.join(", ")}.`),
    list("Refused", refused, "Why", (item) => text(item.why)),
    list("Stored", stored, "Wordings", (item) => count(item.wordings.length)),
  ].filter(Boolean);
}

function newCard({ max_file_bytes: limit, scopes }, done) {
  const input = el("input", { type: "file", required: true, accept: ".csv,.tsv,.txt,.xlsx" });
  const options = Object.entries(ENCODINGS).map(([value, name]) => el("option", { value }, name));
  const encoding = el("select", {}, options);
  const [status, details] = [el("p", { role: "status" }), el("div", { class: "stack" })];
  const say = (words) => (status.textContent = words);

  async function read(file) {
    if (file.size > limit) {
      const remedy = "split it, or use cache-service warm";
      throw new Error(`${file.name}: is larger than the limit of ${size(limit)}; ${remedy}`);
    }
    // A browser refuses to read a file that was saved again after it was chosen.
    const data = await file.arrayBuffer().catch(() => {
      throw new Error(`${file.name}: has changed or moved; choose it again`);
    });
    return upload("faq", { name: file.name, encoding: encoding.value }, data);
  }
  async function submit() {
    details.replaceChildren();
    say("Reading…");
    const { items, unused } = await read(input.files[0]).catch((error) => {
      say("Nothing was stored.");
      throw error;
    });
    const outcome = await storeAll(items, say);
    say(summary(outcome));
    details.replaceChildren(...report(outcome, unused));
    await done();
  }
  const fields = form(
    submit,
    muted(
      `A CSV, TSV or xlsx file of up to ${size(limit)}, with the columns Question and Answer, ` +
        "and optionally Wordings. A row replaces any answer that its question has. ",
      scopes && `With this key, each row also needs a Scope: ${scopes.join(", ")}. `,
      "The answers serve lookups, and not requests through the proxy.",
    ),
    row(field("FAQ file", input), field("Encoding of a CSV or TSV", encoding)),
    row(el("button", { class: "primary" }, "Import")),
  );
  return card("Import an FAQ", fields, status, details);
}

let current = null;

/** The card outlasts a visit to another page, so an import goes on and its report is kept. */
export function importCard(session, refresh) {
  const owner = JSON.stringify([key.get(), session.tenant, session.scopes, session.max_file_bytes]);
  if (current?.owner !== owner) {
    current = { owner, element: newCard(session, () => current.refresh()) };
  }
  current.refresh = () => current.element.isConnected && refresh();
  return current.element;
}
