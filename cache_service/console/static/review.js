// The review queue, and the item that the service has drawn from it at random.

import { action, audienceTags, card, count, el, moment, muted, pager } from "./dom.js";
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

const READING_MS = 400;
const named = (correct) => (correct ? "right" : "wrong");

/** What has just become of a verdict in the sample, and the way to change it. */
function notice({ item, correct, recorded, previous, standing }, refresh) {
  const send = (label, verdict) =>
    action(label, () => call("verdict", { id: item.id, ...verdict }).then(() => refresh()));
  const asked = el("q", { class: "text" }, item.query.slice(0, 200));
  const say = (words, change) =>
    el("div", { class: "notice row", role: "status" }, el("span", {}, words), change);
  if (recorded) {
    const undo = send("Undo", { correct: previous, counted: false });
    return say(["You marked ", asked, ` ${named(correct)}.`], undo);
  }
  if (standing == null) return say("Someone else is judging too, and a new pair has been drawn.");
  return say(
    ["Someone else had just marked ", asked, ` ${named(standing)}. Their verdict is counted.`],
    standing !== correct && send(`Change it to ${named(correct)}`, { correct }),
  );
}

function drawnCard(item, last, refresh) {
  const after = last && notice(last, refresh);
  if (!item) return card("Random sample", muted("Nothing is left to draw."), after);
  const give = (correct) => async () => {
    const outcome = await call("verdict", { id: item.id, correct, ticket: item.ticket }).catch(
      async (error) => {
        if (error.status === 409) await refresh();
        throw error;
      },
    );
    await refresh({ item, correct, ...outcome });
  };
  // The second tap of a double tap must not judge a pair that nobody has read.
  const wait = { "aria-disabled": Boolean(last) && "true" };
  const buttons = [
    action("Right", give(true), { class: "good", ...wait }),
    action("Wrong", give(false), { class: "bad", ...wait }),
  ];
  if (last) setTimeout(() => buttons.forEach((each) => (each.ariaDisabled = null)), READING_MS);
  const part = (name, value) => el("div", {}, el("dt", {}, name), el("dd", {}, text(value)));
  const question =
    item.answer == null
      ? "Would one answer serve both questions?"
      : "Does the answer to the stored question serve the one asked?";
  return card(
    "Random sample",
    muted(`${question} This verdict is counted.`),
    el("dl", { class: "pair grid" }, part("Asked", item.query), part("Stored", item.stored_query)),
    item.answer != null && [muted("Stored answer"), text(item.answer, "answer")],
    el("p", {}, audienceTags(item.audience)),
    el("div", { class: "stack" }, row(buttons), after),
  );
}

function feedback(item, refresh) {
  const give = (label, correct, kind) =>
    action(label, () => call("verdict", { id: item.id, correct }).finally(() => refresh()), {
      class: kind,
    });
  if (item.correct === false) return [tag("marked wrong", "bad"), give("Undo", null)];
  if (item.blocked) return [tag("blocked: marked wrong elsewhere", "bad"), give("Unblock", null)];
  return [
    item.correct ? tag("marked right", "good") : give("Right", true, "good"),
    give("Wrong", false, "bad"),
    item.correct && give("Undo", null),
  ];
}

export function review() {
  const view = panel(async function render(offset, last) {
    const page = await call("reviews", { offset });
    if (offset && !page.items.length) return render(0, last);
    const refresh = (outcome) => view.show(offset, outcome);
    const rows = page.items.map((item) => [
      text(item.query),
      [text(item.stored_query), item.answer != null && text(item.answer, "answer")],
      [tag(item.served ? "served" : "shadow"), audienceTags(item.audience)],
      score(item.confidence),
      moment(item.time),
      tight(feedback(item, refresh)),
    ]);
    const headings = ["Asked", "Stored", "", "Confidence", "Last seen", "Feedback"];
    return [
      estimateCard(page.estimate),
      drawnCard(page.drawn, last, refresh),
      card(
        "Recent semantic matches",
        muted("A pair marked wrong is not served until you undo that. Only drawn pairs are counted."),
        table(headings, rows, "No semantic matches yet.", page.items.map((item) => item.id)),
        pager(page, offset, (to) => view.show(to)),
      ),
    ];
  });
  return view.show(0);
}
