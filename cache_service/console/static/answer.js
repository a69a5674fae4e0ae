// The form in which an operator writes an answer.

import { button, el, field, form, row } from "./dom.js";
import { REASONS } from "./reasons.js";

const NOT_STORED = {
  stale: "A document that it cites has been revised, or the entry has been replaced",
  too_large: "It is larger than the tenant's max_bytes",
};

export const whyNotStored = (reason) => NOT_STORED[reason] ?? REASONS[reason] ?? reason;

export function parsed(name, typed) {
  try {
    return JSON.parse(typed);
  } catch (error) {
    throw new Error(`${name}: is not JSON (${error.message}).`);
  }
}

export const checkbox = (label, input) => el("label", { class: "check" }, input, label);

/** `store(answer)` gives the service's reply. `isJson` is null where only text can be served. */
export function answerForm({ label, answer = "", isJson, store, done, cancel }, ...more) {
  const input = el("textarea", { required: true, rows: 3 }, answer);
  const json = el("input", { type: "checkbox", checked: isJson });
  async function submit() {
    if (!input.value.trim()) throw new Error("The answer is empty.");
    const result = await store(json.checked ? parsed("answer", input.value) : input.value);
    if (result.reason !== "stored") {
      throw new Error(`The answer was not stored. ${whyNotStored(result.reason)}.`);
    }
    await done(result.entry_id);
  }
  return form(
    submit,
    field(label, input),
    isJson != null && checkbox("It is JSON, as the application stores it", json),
    more,
    row(el("button", { class: "primary" }, "Save"), cancel && button("Cancel", cancel)),
  );
}
