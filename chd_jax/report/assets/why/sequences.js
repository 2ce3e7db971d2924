// Sequences: their list, and each one's story, timeline and bursts.

const MIN_ROUTINE_COUNT = 4; // A kind that comes this often in a sequence is routine there.
const MAX_STORY_LINES = 6;
const MAX_STORY_EVENTS = 30;
const MAX_ROUTINES = 4;
const MIN_BURST_SIZE = 5;
const [BURST_RATIO, BURST_DEVIATIONS] = [3, 4]; // A bar of a burst is so far above the mean.
const BAR_COUNT = 100;

const countSurprises = ({ events }) => events.filter((event) => event.answer?.status === "surprising").length;

function drawSequenceTable(sequences, context) {
  const drawEventCount = ({ name, eventCount, events, histogram }) =>
    linkCount({ view: "sequence", id: name }, eventCount, histogram ? events.length : eventCount);
  const columns = [
    { name: "Sequence", getKey: ({ name }) => name, draw: linkSequence },
    { name: "Began at", getKey: ({ start }) => start, draw: ({ startTime }) => startTime },
    createCountColumn("Lasted", ({ start, end }) => end - start, ({ start, end }) => formatSpan(end - start)),
    createCountColumn("Events", ({ eventCount }) => eventCount, drawEventCount),
    !DATA.sequences.length && createCountColumn("Surprising events", countSurprises),
  ];
  return drawPagedTable(columns.filter(Boolean), sequences, context, "No sequence matches");
}

// What a story names: events of a rare kind, each routine's first, and those that set off the most.
function chooseStoryEvents(events, groups) {
  const rare = groups.toReversed().flatMap(([, members]) => members.slice(0, members.length < MIN_ROUTINE_COUNT ? undefined : 1));
  const roots = events.filter((event) => event.root === event && event.descendantCount >= MIN_BURST_SIZE);
  const largest = roots.sort((a, b) => b.descendantCount - a.descendantCount).slice(0, MAX_STORY_LINES - 1);
  // With many kinds, the first of each is no news, and the story is that of the largest incidents.
  const isCrowded = rare.length > MAX_STORY_EVENTS;
  const chosen = isCrowded && largest.length ? largest : [...largest, ...rare.slice(0, MAX_STORY_EVENTS)];
  return [...new Set(chosen)].sort((a, b) => a.position - b.position);
}

function splitAtLargestGaps(events, partCount) {
  const gaps = events.map((event, index) => [index, event.clock - (events[index - 1] ?? event).clock]);
  const largest = gaps.filter(([, gap]) => gap > 0).sort((a, b) => b[1] - a[1]).slice(0, partCount - 1);
  const starts = [0, ...largest.map(([index]) => index).sort((a, b) => a - b)];
  return starts.map((start, index) => events.slice(start, starts[index + 1]));
}

function drawStory(events) {
  const groups = groupBySize(events, (event) => event.label);
  const parts = splitAtLargestGaps(chooseStoryEvents(events, groups), MAX_STORY_LINES);
  const drawStep = (event) => {
    const { incident, descendantCount, answer } = event;
    const isRoot = incident?.root === event && descendantCount >= MIN_BURST_SIZE;
    const notes = [
      answer?.status === "surprising" && "surprising",
      isRoot && linkIncident(incident, `set off ${formatCount(descendantCount, "event")}`),
    ].filter(Boolean);
    return html("span", {}, linkEvent(event), ...(notes.length ? [" (", ...joinNodes(notes, ", "), ")"] : []));
  };
  const drawPart = (part, index) => {
    const when = index ? `${formatSpan(part[0].clock - parts[index - 1].at(-1).clock)} later` : part[0].time;
    return html("li", {}, html("b", {}, when), " ", html("span", {}, ...joinNodes(part.map(drawStep), ", ")));
  };
  const describeRoutine = ([label, members]) => {
    const gaps = members.slice(1).map((event, index) => event.clock - members[index].clock).sort((a, b) => a - b);
    const median = gaps[Math.floor(gaps.length / 2)];
    return `${thousands(members.length)} × ${label}${median ? `, typically ${formatSpan(median)} apart` : ""}`;
  };
  const routines = groups.filter(([, members]) => members.length >= MIN_ROUTINE_COUNT);
  const texts = routines.slice(0, MAX_ROUTINES).map(describeRoutine);
  if (routines.length > MAX_ROUTINES) texts.push(`and ${formatCount(routines.length - MAX_ROUTINES, "more kind")}`);
  const routine = texts.length ? html("li", {}, html("b", {}, "Repeated"), " ", isolateText(texts.join("; "))) : "";
  return html("ol", { class: "story" }, ...parts.map(drawPart), routine);
}

function countByBar(events, start, end) {
  const counts = Array(BAR_COUNT).fill(0);
  for (const { clock } of events) counts[Math.min(Math.floor((BAR_COUNT * (clock - start)) / (end - start)), BAR_COUNT - 1)]++;
  return counts;
}

// The largest runs of high bars, as `[from, to, count]` in time order.
function findBursts(counts, start, end) {
  const [mean, width] = [counts.reduce((a, b) => a + b) / counts.length, (end - start) / counts.length];
  const threshold = Math.max(BURST_RATIO * mean, mean + BURST_DEVIATIONS * Math.sqrt(mean), 2);
  const runs = [];
  counts.forEach((count, index) => {
    if (count < threshold) return;
    if (runs.at(-1)?.stop === index) Object.assign(runs.at(-1), { stop: index + 1, count: runs.at(-1).count + count });
    else runs.push({ first: index, stop: index + 1, count });
  });
  const largest = runs.filter(({ count }) => count >= MIN_BURST_SIZE).sort((a, b) => b.count - a.count).slice(0, 5);
  return largest.sort((a, b) => a.first - b.first).map(({ first, stop, count }) => [start + first * width, start + stop * width, count]);
}

// The view's `from` and `to` count from the sequence's start.
function drawSequenceView(sequence, context) {
  const { name, eventCount, histogram, startTime, endTime } = sequence;
  const [from, to] = [context.view.from, context.view.to].map((text) => sequence.start + Number.parseFloat(text));
  const isZoomed = from < to;
  const [start, end] = isZoomed ? [from, to] : [sequence.start, sequence.end];
  const real = sequence.events.filter(({ row }) => row !== null);
  const selectPeriod = (low, high) => real.filter(({ clock }) => clock >= low && clock <= high);
  const events = selectPeriod(start, end);
  const isCountable = end > start && events.length >= 2 * MIN_BURST_SIZE && !histogram;
  const counts = isCountable ? countByBar(events, start, end) : isZoomed || end === start ? undefined : histogram;
  const bursts = counts ? findBursts(counts, start, end) : [];
  const omissions = findOmissions(sequence, start, end);

  const drawBurst = ([low, high, count]) => {
    const members = selectPeriod(low, high);
    const span = histogram ? high - low : members.at(-1).clock - members[0].clock;
    const view = { view: "sequence", id: name, from: low - sequence.start, to: high - sequence.start };
    const text = `${formatCount(count, "event")} within ${formatSpan(span)}`;
    const details = members.length ? `, from ${members[0].time}: ${summarizeKinds(members)}` : "";
    return html("li", {}, linkCount(view, count, histogram ? members.length : count, text), isolateText(details));
  };
  const lanes = drawLanes(events, createLinearAxis(start, end, sequence.start), {
    getRole: (event) => (event.causes.length && event.answer.status === "explained" ? "distilled" : "left"),
    bands: [...omissions.map(toOmissionBand), ...bursts.map(([low, high]) => [low, high, "burst", "A burst"])],
    counts,
  });
  const legend = [
    ["distilled", "explained by earlier events"],
    ["left", "other event"],
    bursts.length > 0 && ["burst", "burst"],
    omissions.length > 0 && ["omitted", "holds events that are not on this page"],
  ];
  const shortfall = histogram ? ` This page holds ${thousands(real.length)} of them, so its story may lack steps.` : "";
  const whole = drawLink({ view: "sequence", id: name }, "Show the whole sequence");
  return [
    html("h2", {}, "Sequence ", isolateText(name)),
    drawParagraph("lead", `${formatCount(eventCount, "event")} over ${formatSpan(sequence.end - sequence.start)}, from ${startTime} to ${endTime}.${shortfall}`),
    isZoomed ? drawParagraph("lead", `This period of ${formatSpan(end - start)} has ${formatCount(events.length, "event")}${histogram ? " on this page" : ""}. `, whole) : "",
    events.length ? html("div", { class: "card" }, drawStory(events)) : "",
    html(
      "div",
      { class: "card" },
      lanes,
      drawLegend(legend, "Time counts from the sequence's start."),
      ...(bursts.length ? [html("h3", {}, "Bursts"), html("ul", { class: "bursts" }, ...bursts.map(drawBurst))] : []),
    ),
    drawEventTable(events, context),
  ];
}
