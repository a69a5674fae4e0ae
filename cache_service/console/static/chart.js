// Stacked bars and lines over time, as SVG.

import { el, muted, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [380, 180, 54, 8, 158];

function roundUp(value) {
  if (value <= 0) return 0;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value);
}

/** `series` maps each name to a function of a period, which gives null where there is no value. */
export function chart({ periods, series, format, when, empty, stacked = false, top = null }) {
  const names = Object.keys(series);
  const values = periods.map((period) => names.map((name) => series[name](period)));
  if (values.flat().every((value) => value == null)) return muted(empty);

  const sum = (own, sign) => own.reduce((total, v) => total + (v * sign > 0 ? v : 0), 0);
  const peaks = values.map((own) => (stacked ? sum(own, 1) : Math.max(...own)));
  const low = -roundUp(-Math.min(...values.map((own) => sum(own, -1)))) || 0;
  const high = top ?? (roundUp(Math.max(...peaks)) || -low || 1);
  const step = (WIDTH - LEFT) / periods.length;
  const x = (index) => LEFT + index * step;
  const y = (value) => BOTTOM - ((value - low) / (high - low)) * (BOTTOM - TOP);
  const label = (at, height, anchor, words) =>
    svg("text", { x: at, y: height, "text-anchor": anchor }, words);

  const bars = (own, index) =>
    own.map((value, s) => {
      if (!value) return null;
      const base = sum(own.slice(0, s), Math.sign(value));
      const [a, b] = [y(base), y(base + value)];
      const size = { width: step * 0.8, height: Math.abs(a - b) };
      return svg("rect", { class: `s${s}`, x: x(index + 0.1), y: Math.min(a, b), ...size });
    });
  const line = (_, s) => {
    const points = values.map((own, i) => (own[s] == null ? null : [x(i + 0.5), y(own[s])]));
    const d = points.map((point, i) => (point ? `${points[i - 1] ? "L" : "M"}${point}` : ""));
    const dot = ([cx, cy]) => svg("circle", { class: `s${s}`, cx, cy, r: 1.8 });
    return [svg("path", { class: `s${s}`, d: d.join("") }), points.filter(Boolean).map(dot)];
  };
  const tooltip = (own, index) => {
    const lines = [when(periods[index]), ...names.map((name, s) => `${name}: ${format(own[s])}`)];
    const area = { class: "hover", x: x(index), y: TOP, width: step, height: BOTTOM - TOP };
    return svg("rect", area, svg("title", {}, lines.join("\n")));
  };

  return [
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": names.join(" and ") },
      [low, low ? 0 : high / 2, high].map((value) => [
        svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
        label(LEFT - 6, y(value) + 4, "end", format(value)),
      ]),
      label(LEFT, HEIGHT - 5, "start", when(periods[0])),
      label(WIDTH, HEIGHT - 5, "end", when(periods.at(-1))),
      stacked ? values.map(bars) : names.map(line),
      values.map(tooltip),
    ),
    muted(names.map((name, s) => [el("span", { class: `s${s}` }, "■ "), name, "\u2003"])),
  ];
}
