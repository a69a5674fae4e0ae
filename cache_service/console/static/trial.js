// Try a question, and see what became of each candidate.

import { parsed } from "./answer.js";
import { card, el, field, grid, link, muted, panel, row, score, table, tag, text } from "./dom.js";
import { REASONS } from "./reasons.js";
import { call } from "./service.js";

const PARTITION = ["scope", "user", "language", "context"];

function bodyOf(form, entry) {
  const untouched = (name) => {
    const { value, defaultValue } = form.elements[name];
    return value === defaultValue.replace(/\r\n?/g, "\n");
  };
  const beside = entry && PARTITION.every(untouched);
  const body = { query: entry && untouched("query") ? entry.query : form.elements.query.value };
  for (const name of beside ? ["documents"] : [...PARTITION, "documents"]) {
    if (form.elements[name].value.trim()) body[name] = form.elements[name].value;
  }
  if (body.scope) body.scope = body.scope.split("\n").filter((line) => line.trim());
  for (const name of ["context", "documents"]) if (body[name]) body[name] = parsed(name, body[name]);
  return beside ? { ...body, beside: entry.id } : body;
}

function difference({ part, asked, stored, slight }) {
  if (part === "context") return "The context differs.";
  if (part === "proxy") {
    return "The proxy stored it, so its context differs: that is the model and the whole request.";
  }
  // As JSON, so that a space at either end can be seen.
  const shown = (value) => (value?.length ? el("code", { class: "text" }, JSON.stringify(value)) : "none");
  const how = slight ? " in spacing, case or punctuation" : "";
  return [`The ${part} differs${how}: you gave `, shown(asked), ", and it has ", shown(stored), "."];
}

const elsewhere = (found) =>
  el(
    "div",
    { class: "notice" },
    el("strong", {}, "This question is stored, but not where the lookup can find it"),
    el(
      "ul",
      {},
      found.map(({ id, differences }) =>
        el(
          "li",
          {},
          differences.map((each) => [difference(each), " "]),
          link("Try it as it was stored", `try/${id}`),
        ),
      ),
    ),
  );

function outcome({ hit, reason, language, threshold, candidates, answer }, found = []) {
  const rows = candidates.map((candidate) => [
    [
      text(candidate.query ?? "(not shown for these documents)"),
      candidate.relation && tag(candidate.relation),
      candidate.entry_id && link("Open", `entry/${candidate.entry_id}`),
    ],
    score(candidate.similarity),
    score(candidate.confidence),
    [el("code", {}, candidate.reason), muted(REASONS[candidate.reason] ?? "")],
  ]);
  return card(
    "Result",
    el("p", { class: `figure ${hit ? "good" : "bad"}` }, `${hit ? "Hit" : "Miss"}: ${reason}`),
    found.length && reason === "no_candidate" ? null : el("p", {}, REASONS[reason] ?? ""),
    found.length > 0 && elsewhere(found),
    hit && text(answer, "answer"),
    muted(`Language ${language}. A semantic match needs a confidence of ${score(threshold)}.`),
    table(["Stored question", "Similarity", "Confidence", "Outcome"], rows, "No candidates."),
  );
}

export async function trial(session, id) {
  const entry = id ? await call("entry", { id }) : null;
  const { scope, user, language } = entry?.audience ?? { scope: session.scopes?.slice(0, 1) };
  const result = panel((content) => content);
  let latest = 0;
  async function onsubmit() {
    const turn = ++latest;
    const show = (content) => turn === latest && result.show(content);
    await show(null);
    const body = bodyOf(form, entry);
    const tried = await call("try", body);
    await show(outcome(tried));
    if (!tried.hit) await show(outcome(tried, await call("elsewhere", body)));
  }

  const area = (name, placeholder, value) => el("textarea", { name, placeholder, rows: 1 }, value);
  const query = el("textarea", { name: "query", required: true, rows: 2 }, entry?.query);
  query.addEventListener("keydown", (event) => {
    // While Chinese is being typed, Enter chooses the characters.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  const form = el(
    "form",
    { class: "stack", onsubmit },
    field("Question", query),
    grid(
      field("Scopes, one to a line", area("scope", null, scope?.join("\n"))),
      field("User", el("input", { name: "user", value: user })),
      field("Language", el("input", { name: "language", placeholder: "detected", value: language })),
    ),
    grid(
      field("Documents, as JSON", area("documents", '{"refund-policy": "v7"}')),
      field("Context, as JSON", area("context", entry ? "the entry's own" : null)),
    ),
    entry && muted("The entry's context is used until you change its scopes, user or language."),
    row(el("button", { class: "primary" }, "Look up"), muted("It is not counted as traffic.")),
  );
  return [card("Try a question", form), result.element];
}
