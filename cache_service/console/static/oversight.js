// What the audits and the referee have found and cost. Each shows only where it is used.

import { card, count, dollars, el, grid, muted, percent, score } from "./dom.js";

const figure = (words) => el("p", { class: "figure" }, words);
const costOf = ({ known_cost, unpriced_calls }) =>
  unpriced_calls && !known_cost ? "Unknown" : dollars(known_cost);
const unpriced = ({ unpriced_calls: calls }) =>
  calls > 0 && muted(`Calls with no known price, which are left out: ${count(calls)}`);

function outcomes(opinions) {
  const names = ["same", "different", "unclear", "failed", "skipped", "late"];
  const seen = names.filter((name) => opinions[name]);
  return seen.map((name) => `${count(opinions[name])} ${name}`).join(", ");
}

function auditsCard({ compared, differed, rate, interval: [low, high], tightened_to }, audits) {
  const detail = compared
    ? `95% interval. ${count(differed)} of ${count(compared)} audited hits differed. ` +
      `Allowing for errors of comparison, the estimate is ${percent(rate)}`
    : "No hit has been audited in this time.";
  return card(
    "False hits by audit, 7 days",
    figure(compared ? `${percent(low)} to ${percent(high)}` : "–"),
    muted(detail),
    tightened_to && el("p", { class: "bad" }, `The threshold is raised to ${score(tightened_to)}`),
    audits && [muted(`All time: ${outcomes(audits)}. Cost: ${costOf(audits)}`), unpriced(audits)],
  );
}

const refereeCard = (referee) =>
  card(
    "Referee's cost, all time",
    figure(costOf(referee)),
    muted(`Outcomes: ${outcomes(referee)}`),
    unpriced(referee),
  );

export const oversight = ({ false_hits, audits, referee }) =>
  (false_hits || referee) &&
  grid(false_hits && auditsCard(false_hits, audits), referee && refereeCard(referee));
