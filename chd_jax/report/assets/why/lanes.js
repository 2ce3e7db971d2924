// Lays events out for timeline.js: a lane for each kind, on a linear or a logarithmic axis.

const MAX_LANES = 14;
const MARKERS_ACROSS = 400; // In one lane. Closer markers would only cover each other.

// An axis has `getX(clock)`, from 0 to 1, and the `ticks` `[x, label]` that may label it.
function createLinearAxis(start, end, origin) {
  const getX = (clock) => (end > start ? (clock - start) / (end - start) : 0.5);
  const [step] = DATA.ticks.find(([delay]) => delay >= (end - start) / 8) ?? DATA.ticks.at(-1);
  const [, unit] = Object.entries(DATA.units).findLast(([, length]) => length <= step) ?? [];
  const name = Object.keys(DATA.units).find((key) => DATA.units[key] === unit) ?? "";
  const first = Math.ceil((start - origin) / step) * step;
  const offsets = Array.from({ length: 9 }, (_, index) => first + index * step).filter((x) => origin + x <= end);
  const formatOffset = (x) => `+${(x / (unit ?? 1)).toLocaleString("en")} ${DATA.units.s ? name : ""}`;
  return { getX, ticks: offsets.map((x) => [getX(origin + x), x ? formatOffset(x) : "start"]) };
}

// `sign` is 1 for events after `origin`, and −1 for those before it.
function createLogAxis(events, origin, sign) {
  const delays = events.map(({ clock }) => sign * (clock - origin)).filter((delay) => delay > 0);
  const longest = delays.reduce((a, b) => Math.max(a, b), 0);
  const unit = delays.reduce((a, b) => Math.min(a, b), longest / 10);
  const getShare = (delay) => (delay > 0 ? Math.min(Math.log1p(delay / unit) / Math.log1p(longest / unit), 1) : 0);
  const getX = (clock) => (sign > 0 ? getShare(clock - origin) : 1 - getShare(origin - clock));
  const rounds = DATA.ticks.filter(([delay]) => delay <= longest && getShare(delay) > 0.1).reverse();
  return { getX, ticks: rounds.map(([delay, name]) => [getX(origin + sign * delay), `${sign > 0 ? "+" : "−"}${name}`]) };
}

// The periods in which events of `sequence` are left out, between `start` and `end`.
function findOmissions({ events, histogram, eventCount, ...bounds }, start, end) {
  if (!histogram) return [];
  const real = events.filter(({ row }) => row !== null);
  const gaps = real.map(({ clock, omitted }, index) => [real[index - 1]?.clock ?? bounds.start, clock, omitted]);
  gaps.push([real.at(-1).clock, bounds.end, gaps.reduce((rest, gap) => rest - gap[2] - 1, eventCount)]);
  return gaps.filter(([from, to, count]) => count > 0 && to > start && from < end);
}

// `getLane` and `getRole` take an event. `bands` are `[from, to, style, tooltip]`, `edges` are pairs
// of events, and `counts` is a histogram over the whole axis.
function drawLanes(events, axis, { getLane = (event) => event.label, getRole, bands = [], edges = [], counts }) {
  const names = [...new Set(events.map(getLane))];
  const isMajor = new Set(events.filter((event) => getRole(event) !== "left").map(getLane));
  const sizes = new Map(groupBySize(events, getLane).map(([name, members]) => [name, members.length]));
  const ranked = names.toSorted((a, b) => isMajor.has(b) - isMajor.has(a) || sizes.get(b) - sizes.get(a));
  const kept = new Set([...new Set([names[0], ...ranked])].slice(0, MAX_LANES - 1));
  const named = names.length > MAX_LANES ? names.filter((name) => kept.has(name)) : names;
  const getLaneIndex = (event) => (named.includes(getLane(event)) ? named.indexOf(getLane(event)) : named.length);
  const getX = (clock) => Math.min(Math.max(axis.getX(clock), 0), 1);
  const getCell = (event) => `${getLaneIndex(event)} ${Math.round(MARKERS_ACROSS * getX(event.clock))}`;
  const markers = [...new Map(events.map((event) => [`${getCell(event)} ${getRole(event)}`, event])).values()];
  const lines = [...new Map(edges.map((pair) => [pair.map(getCell).join(), pair])).values()];
  const spaceTicks = (distance) =>
    axis.ticks.reduce((chosen, [x], index) => {
      const isApart = chosen.every((other) => Math.abs(x - axis.ticks[other][0]) >= distance);
      return isApart ? [...chosen, index] : chosen;
    }, []).map((index) => markers.length + index);
  const layout = {
    x: [...markers.map(({ clock }) => getX(clock)), ...axis.ticks.map(([x]) => x)],
    lane: markers.map(getLaneIndex),
    lane_names: [...named, ...(named.length < names.length ? [`${names.length - named.length} more`] : [])],
    lags: [...markers.map(() => ""), ...axis.ticks.map(([, label]) => label)],
    ticks: spaceTicks(0.09),
    narrow_ticks: spaceTicks(0.2),
    bands: bands.map(([from, to, ...rest]) => [getX(from), getX(to), ...rest]),
    edges: lines.map((pair) => pair.map((event) => [getX(event.clock), getLaneIndex(event)])),
    counts,
  };
  const describeEvent = (event) => ({
    role: getRole(event),
    tooltip: [event.label, event.time, event.row !== null && `row ${event.row}`].filter(Boolean).join("\n"),
    href: linkEvent(event).getAttribute("href"),
  });
  const strip = counts && `all events: up to ${thousands(Math.max(...counts))} a bar`;
  return timeline(layout, markers.map(describeEvent), { strip, description: "Timeline; its events are listed below" });
}

const toOmissionBand = ([from, to, count]) => [from, to, "omitted", `${formatCount(count, "event")} not drawn`];

// `entries` are `[style, text]`, or false.
function drawLegend(entries, note) {
  const drawEntry = ([style, text]) => html("span", {}, html("i", { class: style }), text);
  return drawParagraph("help legend", ...joinNodes([...entries.filter(Boolean).map(drawEntry), note], " "));
}
