// The most frequent missed questions, and what an operator can do about each.

import { answerForm, checkbox } from "./answer.js";
import { action, audienceTags, button, card, copyable, count, dollars, el, field } from "./dom.js";
import { link, muted, pager, panel, row, score, tag, text } from "./dom.js";
import { REASONS } from "./reasons.js";
import { call } from "./service.js";

const DAY = 86400;
const NEVER_SERVED = ["creative", "rule_bypass"];

const figures = ({ count: times, cost, reason }) =>
  muted(
    el("strong", {}, `${count(times)} miss${times === 1 ? "" : "es"}`),
    cost != null && `, costing ${dollars(cost)}`,
    ". ",
    el("code", {}, reason),
    `: ${REASONS[reason] ?? ""}`,
  );

function nearestEntry(nearest) {
  if (!nearest) return muted("No stored entry is near it.");
  const confidence = nearest.confidence != null && `, confidence ${score(nearest.confidence)}`;
  return el(
    "div",
    { class: "notice" },
    muted(
      link("Nearest entry", `entry/${nearest.entry_id}`),
      `, similarity ${score(nearest.similarity)}`,
      confidence,
    ),
    text(nearest.query),
    text(nearest.answer, "answer"),
  );
}

function writing(wording, done, cancel) {
  const listed = Object.keys(wording.documents ?? {});
  const boxes = listed.map((value) =>
    el("input", { type: "checkbox", value, checked: listed.length === 1 }),
  );
  // Only the operator can say how long an answer about the present holds.
  const value = wording.reason === "time_bound" ? null : 30;
  const range = { min: 0.001, max: 365, step: "any" };
  const days = el("input", { type: "number", required: true, value, ...range });
  const store = (answer) =>
    call("answer", {
      id: wording.id,
      answer,
      documents: boxes.filter((box) => box.checked).map((box) => box.value),
      ttl: days.value * DAY,
    });
  const isJson = wording.proxied ? null : (wording.nearest?.is_json ?? false);
  return answerForm(
    { label: "Answer", isJson, store, done, cancel },
    boxes.map((box) => checkbox(`It cites ${box.value}`, box)),
    field("Days to keep it", days),
  );
}

/** One wording's buttons. Only this part is drawn again, so the list never moves under a click. */
function remedies(wording, advice = []) {
  const said = (...words) => el("span", { class: "good", role: "status" }, words);
  const view = panel((state, entryId) => {
    if (state === "writing") {
      return writing(wording, (id) => view.show("written", id), () => view.show());
    }
    if (state === "written") {
      return row(said("Answer stored."), link("Open the entry", `entry/${entryId}`));
    }
    const teach = (undo) => async () => {
      const { entry_id: id } = wording.nearest;
      const { reason } = await call("teach", { id, query: wording.query, undo });
      if (!undo && reason !== "exact" && reason !== "semantic") {
        throw new Error(`The verdict is recorded, but it still misses. ${REASONS[reason]}.`);
      }
      await view.show(undo ? null : "taught");
    };
    if (state === "taught") {
      return row(said("Taught: it now gets that answer."), action("Undo", teach(true)));
    }
    const advising = state === "advice";
    return [
      row(
        wording.nearest?.teachable && action("Teach this match", teach(false)),
        !NEVER_SERVED.includes(wording.reason) &&
          action("Write an answer", async () => {
            (await view.show("writing")).querySelector("textarea").focus();
          }),
        advice.length > 0 &&
          button(
            advice.some((item) => item.setting) ? "Show the setting" : "Show advice",
            () => view.show(advising ? null : "advice"),
            { "aria-expanded": `${advising}` },
          ),
      ),
      advising &&
        advice.map(({ text: words, setting }) => [
          el("p", {}, words),
          setting && [copyable(setting), muted("Edit the settings file, then send SIGHUP.")],
        ]),
    ];
  });
  view.show();
  return view.element;
}

const wordingOf = (wording, advice) => [
  el(
    "div",
    {},
    audienceTags(wording),
    wording.proxied && tag("proxy"),
    wording.answered && tag("hits now", "good"),
  ),
  nearestEntry(wording.nearest),
  remedies(wording, advice),
];

function question(missed) {
  const [first, ...others] = missed.wordings;
  const item = (wording, summary, ...rest) =>
    el(
      "article",
      { class: "item", "data-key": wording.id },
      el("div", { class: "stack" }, text(wording.query, "question"), figures(summary), rest),
    );
  const more = missed.total_wordings - 1;
  const shown = others.length < more ? `, of which ${others.length} are shown` : "";
  return item(
    first,
    missed,
    wordingOf(first, missed.advice),
    more > 0 &&
      el(
        "details",
        {},
        el("summary", {}, `${count(more)} more, in other words or for other callers${shown}`),
        others.map((other) => item(other, other, wordingOf(other))),
      ),
  );
}

export async function misses() {
  const view = panel(async function render(offset) {
    const page = await call("misses", { offset });
    if (!page.enabled) return muted("The list is off: this tenant has list_misses = false.");
    if (offset && !page.misses.length) return render(0);
    return [
      row(
        button("Refresh", () => view.show(offset)),
        !page.complete && muted("The rarest are not grouped yet. Refresh to go on."),
      ),
      page.misses.length ? page.misses.map(question) : muted("No misses in the last seven days."),
      pager({ total: page.total, items: page.misses }, offset, view.show),
    ];
  });
  return card(
    "Most frequent misses",
    muted("Grouped by meaning. A button acts only on the wording that it stands under."),
    await view.show(0),
  );
}
