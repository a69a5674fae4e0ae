// One entry, and the correction of its answer.

import { answerForm } from "./answer.js";
import { action, audienceTags, button, card, count, el, moment, muted, panel } from "./dom.js";
import { link, reporting, row, table, tag, text } from "./dom.js";
import { goTo, remove, stateTag } from "./entries.js";
import { call, deleteEntry } from "./service.js";

function citations(found) {
  const rows = found.citations.map((cited) => [
    text(cited.document),
    cited.is_collection ? tag("collection") : cited.version,
    cited.announced,
    cited.current ? tag("current", "good") : tag("revised", "bad"),
  ]);
  return card("Citations", table(["Document", "Cited at", "Announced", ""], rows, "None."));
}

/** It may take a while, so the rest of the page does not wait for it. */
function related(id) {
  const view = panel(async () => {
    const { wordings, total_wordings: total, witnesses } = await call("related", { id });
    const worded = wordings.map((wording) => [
      text(wording.query),
      action("Remove", () => deleteEntry(wording.id).then(() => view.show())),
    ]);
    const agreeing = witnesses.map((other) => [
      [text(other.query), text(other.answer, "answer")],
      link("Open", `entry/${other.id}`),
    ]);
    return [
      card(
        "Wordings",
        muted("Further questions that get this answer. A correction covers them all."),
        table(["Question", ""], worded, "None.", wordings.map((wording) => wording.id)),
        total > wordings.length && muted(`And ${count(total - wordings.length)} more.`),
      ),
      card(
        "Witnesses",
        muted("Entries nearby whose own answers say the same. A correction does not change them."),
        table(["Question and answer", ""], agreeing, "None."),
      ),
    ];
  });
  reporting(view.show)();
  return view.element;
}

export function entry(_, first) {
  const view = panel(async (wanted, corrected) => {
    const found = await call("entry", { id: wanted });
    const { id } = found;
    // A correction makes a new entry, with a new id.
    if (corrected) history.replaceState(null, "", `#entry/${id}`);
    const leave = async () => (await remove(found)) && location.replace("#entries");
    return [
      card(
        "Entry",
        text(found.query, "question"),
        el("p", {}, stateTag(found), audienceTags(found.audience)),
        muted(
          `${count(found.hits)} hit${found.hits === 1 ? "" : "s"}. `,
          `Stored ${moment(found.created)}${found.form === "proxy" ? " by the proxy" : ""}, `,
          `and kept until ${moment(found.expires)}.`,
        ),
        row(button("Try", () => goTo("try", id)), action("Delete", leave, { class: "bad" })),
      ),
      card(
        "Answer",
        corrected && el("p", { class: "notice good", role: "status" }, "The answer is corrected."),
        answerForm({
          label: "To correct the answer, edit it and save",
          answer: found.answer,
          isJson: found.form === "proxy" ? null : found.form === "json",
          store: (answer) => call("correct", { id, answer }),
          done: (renewed) => view.show(renewed, true),
        }),
      ),
      citations(found),
      related(id),
    ];
  });
  return view.show(first);
}
