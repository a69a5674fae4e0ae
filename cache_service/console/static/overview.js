// Hit rate, money and latency over time; misses by reason; the prompt cache.

import { chart } from "./chart.js";
import { button, card, count, dollars, duration, el, grid, kept, link, muted } from "./dom.js";
import { panel, percent, reporting, row, table, tag, text } from "./dom.js";
import { oversight } from "./oversight.js";
import { firstStep } from "./start.js";
import { REASONS } from "./reasons.js";
import { estimateCard } from "./review.js";
import { call } from "./service.js";

const WINDOWS = {
  hour: ["Last hour", { timeStyle: "short" }],
  day: ["24 hours", { weekday: "short", hour: "numeric", minute: "2-digit" }],
  month: ["30 days", { month: "short", day: "numeric", timeZone: "UTC" }],
};
const REFRESH_MS = 15000;

const tile = (title, figure, detail) =>
  card(title, el("p", { class: "figure" }, figure), muted(detail));
const share = (part, period) => (period.lookups ? part / period.lookups : null);

function tiles({ total, estimate, proxy }) {
  const { spent, saved_by_response_cache: saved } = proxy.total;
  const unpriced = spent.unpriced_calls + saved.unpriced_calls > 0;
  return grid(
    tile(
      "Hit rate",
      percent(share(total.exact + total.semantic, total)),
      `${count(total.exact)} exact and ${count(total.semantic)} semantic, ` +
        `of ${count(total.lookups)} lookups`,
    ),
    tile(
      "Money saved",
      dollars(total.saved_by_responses + total.saved_by_prompts),
      `Through the proxy, which spent ${dollars(total.spent)}` +
        (unpriced ? ". Calls with no known price are left out" : ""),
    ),
    tile(
      "Median lookup",
      duration(total.median),
      total.lookups ? `95% took under ${duration(total.p95)}` : "No lookups yet",
    ),
    estimateCard(estimate),
  );
}

function charts({ periods }, window) {
  const when = ({ start }) => new Date(start * 1000).toLocaleString([], WINDOWS[window][1]);
  const draw = (title, options) =>
    card(title, chart({ periods, when, empty: "No lookups in this time.", ...options }));
  return grid(
    draw("Hits over time", {
      series: { Exact: (p) => share(p.exact, p), Semantic: (p) => share(p.semantic, p) },
      format: percent,
      stacked: true,
      top: 1,
    }),
    draw("Savings over time", {
      series: {
        "Response cache": (p) => p.saved_by_responses || null,
        "Prompt cache": (p) => p.saved_by_prompts || null,
      },
      format: dollars,
      stacked: true,
      empty: "Nothing in this time. Money is counted for calls through the proxy.",
    }),
    draw("Lookup latency over time", {
      series: { Median: (p) => p.median, "95th percentile": (p) => p.p95 },
      format: duration,
    }),
  );
}

function misses({ total }) {
  const found = Object.entries(total.misses).sort((a, b) => b[1] - a[1]);
  const rows = found.map(([reason, number]) => [
    el("code", {}, reason),
    REASONS[reason] ?? "",
    count(number),
    el("progress", { value: number, max: found[0][1], "aria-hidden": true }),
  ]);
  return card(
    "Misses by reason",
    table(["Reason", "", "Lookups", ""], rows, "No misses."),
    rows.length > 0 && muted(link("See the questions, and what would fix them", "misses")),
  );
}

function promptCache({ proxy }) {
  const rows = Object.entries(proxy.models).map(([model, figures]) => {
    const { read_tokens, known_cost, outcomes, last_miss } = figures.saved_by_prompt_cache;
    const input = figures.spent.input_tokens;
    const tags = Object.entries(outcomes).map(([name, number]) => tag(`${name} ${count(number)}`));
    return [
      text(model),
      percent(input ? read_tokens / input : null),
      dollars(known_cost),
      [tags, last_miss && text(`Last miss: ${last_miss}`, "muted")],
    ];
  });
  const headings = ["Model", "Input cached", "Saved", "Calls"];
  return card("Prompt cache, all time", table(headings, rows, "No calls through the proxy yet."));
}

export async function overview(session) {
  const start = firstStep(session);
  const view = panel(async () => {
    const window = kept.get("window", "hour");
    const data = await call("overview", { window });
    const choose = ([name, [label]]) =>
      button(label, () => (kept.set("window", name), view.show()), { "aria-pressed": `${name === window}` });
    return [
      ...session.warnings.map((warning) => el("p", { class: "card bad" }, warning)),
      data.is_new && start,
      row(Object.entries(WINDOWS).map(choose)),
      tiles(data),
      oversight(data.proxy),
      charts(data, window),
      grid(misses(data), promptCache(data)),
    ];
  });
  await view.show();
  const timer = setInterval(() => {
    if (!view.element.isConnected) clearInterval(timer);
    else if (!document.hidden) reporting(() => view.show())();
  }, REFRESH_MS);
  return view.element;
}
