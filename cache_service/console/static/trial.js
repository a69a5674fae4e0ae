// Try a question, and see what became of each candidate.

import { card, el, field, grid, muted, panel, row, score, table, text } from "./dom.js";
import { REASONS } from "./reasons.js";
import { call } from "./service.js";

function json(name, typed) {
  try {
    return JSON.parse(typed);
  } catch (error) {
    throw new Error(`${name}: is not JSON (${error.message}).`);
  }
}

function bodyOf(form) {
  const typed = Object.entries(Object.fromEntries(new FormData(form)));
  const body = Object.fromEntries(typed.filter(([name, value]) => name === "query" || value.trim()));
  if (body.scope) body.scope = body.scope.split("\n").filter((line) => line.trim());
  for (const name of ["context", "documents"]) if (body[name]) body[name] = json(name, body[name]);
  return body;
}

function outcome({ hit, reason, language, threshold, candidates, answer }) {
  const rows = candidates.map((candidate) => [
    text(candidate.query ?? "(not shown for these documents)"),
    score(candidate.similarity),
    score(candidate.confidence),
    [el("code", {}, candidate.reason), muted(REASONS[candidate.reason] ?? "")],
  ]);
  return card(
    "Result",
    el("p", { class: `figure ${hit ? "good" : "bad"}` }, `${hit ? "Hit" : "Miss"}: ${reason}`),
    el("p", {}, REASONS[reason] ?? ""),
    hit && text(answer, "answer"),
    muted(`Language ${language}. A semantic match needs a confidence of ${score(threshold)}.`),
    table(["Stored question", "Similarity", "Confidence", "Outcome"], rows, "No candidates."),
  );
}

export function trial(session, beside) {
  const result = panel(async (body) => outcome(await call("try", { ...body, beside })));
  const area = (name, placeholder, value) => el("textarea", { name, placeholder, rows: 1 }, value);
  const partition = beside
    ? muted("Asked with that entry's scope, user, language and context.")
    : [
        grid(
          field("Scopes, one to a line", area("scope", null, session.scopes?.[0])),
          field("User", el("input", { name: "user" })),
          field("Language", el("input", { name: "language", placeholder: "detected" })),
        ),
        grid(
          field("Documents, as JSON", area("documents", '{"refund-policy": "v7"}')),
          field("Context, as JSON", area("context")),
        ),
      ];
  const form = el(
    "form",
    { class: "stack", onsubmit: () => result.show(bodyOf(form)) },
    field("Question", el("input", { name: "query", required: true, autocomplete: "off" })),
    partition,
    row(el("button", { class: "primary" }, "Look up"), muted("It is not counted as traffic.")),
  );
  return [card("Try a question", form), result.element];
}
