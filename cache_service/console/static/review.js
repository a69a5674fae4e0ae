// The review queue, and the item that the service has drawn from it at random.

import { audienceTags, button, card, count, el, moment, muted, pager } from "./dom.js";
import { panel, percent, row, score, table, tag, text, tight } from "./dom.js";
import { call } from "./service.js";

export function estimateCard({ judged, wrong, rate, interval: [low, high] }) {
  const detail = judged
    ? `95% interval. ${count(wrong)} of ${count(judged)} drawn at random ` +
      `were wrong (${percent(rate)})`
    : ["No estimate until you ", el("a", { href: "#review" }, "judge a random sample"), "."];
  // The interval leads, since the rate of a small sample says little.
  const figure = judged ? `${percent(low)} to ${percent(high)}` : "–";
  return card("False hits", el("p", { class: "figure" }, figure), muted(detail));
}

function verdictButtons(item, refresh) {
  const give = (correct) => async (event) => {
    for (const each of event.target.parentElement.children) each.disabled = true;
    try {
      await call("verdict", { id: item.id, correct, ticket: item.ticket });
    } finally {
      await refresh();
    }
  };
  return [
    item.correct !== true && button("Right", give(true), { class: "good" }),
    button("Wrong", give(false), { class: "bad" }),
  ];
}

function drawnCard(item, refresh) {
  if (!item) return card("Random sample", muted("Nothing is left to draw."));
  const part = (name, value) => el("div", {}, el("dt", {}, name), el("dd", {}, text(value)));
  return card(
    "Random sample",
    muted("Does the answer to the stored question serve the one asked? This verdict is counted."),
    el("dl", { class: "pair grid" }, part("Asked", item.query), part("Stored", item.stored_query)),
    muted("Stored answer"),
    text(item.answer ?? "The entry is no longer stored.", "answer"),
    el("p", {}, audienceTags(item.audience)),
    row(verdictButtons(item, refresh)),
  );
}

export function review() {
  const view = panel(async (offset) => {
    const page = await call("reviews", { offset });
    const refresh = () => view.show(offset);
    const rows = page.items.map((item) => [
      text(item.query),
      [text(item.stored_query), item.answer != null && text(item.answer, "answer")],
      [tag(item.served ? "served" : "shadow"), audienceTags(item.audience)],
      score(item.confidence),
      tight(moment(item.time)),
      tight(
        item.correct === true && tag("marked right", "good"),
        item.correct === false ? tag("marked wrong", "bad") : verdictButtons(item, refresh),
      ),
    ]);
    const headings = ["Asked", "Stored", "", "Confidence", "Last seen", "Feedback"];
    return [
      estimateCard(page.estimate),
      drawnCard(page.drawn, refresh),
      card(
        "Recent semantic matches",
        muted("A pair marked wrong is never served again. Verdicts here are not in the estimate."),
        table(headings, rows, "No semantic matches yet."),
        pager(page, offset, view.show),
      ),
    ];
  });
  return view.show(0);
}
