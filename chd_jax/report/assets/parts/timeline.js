// Draws events on lanes, where a layout has placed them.

const CROWDED = 120;

const percent = (share) => `${(100 * share).toFixed(2)}%`;
const line = (style, ...ends) => {
  const [x1, y1, x2, y2] = ends.map(percent);
  return svg("line", { class: style, x1, y1, x2, y2 });
};
// Its children are drawn in pixels, around a point that is given in shares of the plot.
const anchored = (x, y, ...children) => svg("svg", { x: percent(x), y: percent(y) }, ...children);

function marker({ x, y, role, tooltip, href }, scale) {
  const [style, title] = [`event ${role}`, svg("title", {}, tooltip)];
  const shape =
    role === "target"
      ? svg("path", { class: style, d: "M0 -6L6 0L0 6L-6 0Z" }, title)
      : svg("circle", { class: style, r: (role === "distilled" ? 6.5 : 3.5) * scale }, title);
  // The keyboard reaches the same events through a table.
  return anchored(x, y, href ? svg("a", { href, tabindex: -1 }, shape) : shape);
}

function drawRectangle(style, left, right, top, bottom, tooltip) {
  const [x, width, y, height] = [left, Math.max(right - left, 0.002), top, bottom - top].map(percent);
  return svg("rect", { class: style, x, width, y, height }, tooltip ? svg("title", {}, tooltip) : "");
}

function drawHistogram(counts, top, bottom) {
  const getTop = (count) => bottom - ((bottom - top) * count) / Math.max(...counts);
  return counts.map((count, i) => drawRectangle("count", i / counts.length, (i + 1) / counts.length, getTop(count), bottom));
}

function bars(events, top, bottom) {
  const weighed = events.filter(({ weight }) => Number.isFinite(weight));
  const weights = weighed.map(({ weight }) => weight);
  // A range of at least 1 keeps rounding noise from filling the strip.
  const [low, high] = [Math.min(0, ...weights), Math.max(1, ...weights)];
  const y = (weight) => top + ((high - weight) / (high - low)) * (bottom - top);
  return weighed.map(({ role, x, weight }) => line(`bar ${role}`, x, y(0), x, y(weight)));
}

function axis(layout, style, ticks, withTimes) {
  const tick = (i) =>
    anchored(
      layout.x[i],
      1,
      svg("line", { class: "axis", y2: 5 }),
      svg("text", { class: "tick", y: 18 }, layout.lags[i]),
      withTimes ? svg("text", { class: "tick faint", y: 33 }, layout.times[i]) : "",
    );
  return svg("g", { class: style }, ...ticks.map(tick));
}

const drawCut = (x, name) => [
  svg("rect", { class: "future", x: percent(x), width: percent(1 - x), height: "100%" }),
  line("cut", x, 0, x, 1),
  anchored(x, 0, svg("text", { y: -6 }, name)),
];

// `layout` is a Layout, and `events` has a {role, tooltip, weight} for each of its events. `strip`
// names the bars of the weights, if there are any, and `divider` the dashed line at `layout.cut`.
// A layout may lack `cut` and `times`. It may have `bands` [from, to, style, tooltip], `edges`
// between pairs of [x, lane], and `counts` for a histogram in the strip.
function timeline(layout, events, { strip, divider, description }) {
  const lanes = layout.lane_names.length;
  const rows = lanes + (strip ? 2 : 0);
  const laneY = (lane) => (lane + 0.5) / rows;
  const placed = events.map((event, i) => ({ ...event, x: layout.x[i], y: laneY(layout.lane[i]) }));
  const withRole = (role) => placed.filter((event) => event.role === role);
  const cut = layout.x[layout.cut];
  const stemmed = cut === undefined ? [] : withRole("distilled");
  const scale = events.length > CROWDED ? 0.55 : 1;
  const plot = svg(
    "svg",
    { class: "plot" },
    ...(layout.bands ?? []).map(([from, to, style, tooltip]) => drawRectangle(style, from, to, 0, 1, tooltip)),
    ...(cut === undefined ? [] : drawCut(cut, divider)),
    ...drawHistogram(layout.counts ?? [], laneY(lanes - 0.2), 1),
    line("axis", 0, 1, 1, 1),
    axis(layout, "wide-ticks", layout.ticks, "times" in layout),
    axis(layout, "narrow-ticks", layout.narrow_ticks, false),
    svg(
      "g",
      { class: "lanes" },
      ...layout.lane_names.map((_, lane) => line("rule", 0, laneY(lane), 1, laneY(lane))),
      ...stemmed.map(({ x, y }) => line("stem", x, y, x, strip ? laneY(lanes + 1) : 1)),
      ...(layout.edges ?? []).map(([[x1, lane1], [x2, lane2]]) => line("edge", x1, laneY(lane1), x2, laneY(lane2))),
      ...bars(placed, laneY(lanes - 0.2), laneY(lanes + 1.2)),
      ...["left", "target", "distilled"].flatMap(withRole).map((event) => marker(event, scale)),
    ),
  );
  const names = layout.lane_names.map((name) => html("div", { class: "lane-name", title: name }, name));
  if (strip) names.push(html("div", { class: "lane-name strip" }, strip));
  return html(
    "div",
    { class: "timeline", role: "img", "aria-label": description },
    html("div", {}, ...names, plot),
  );
}
