// One event: why it happened, and what it set off.

const RECENT_COUNT = 12;

function drawEventTimeline(event) {
  const { sequence, position, clock } = event;
  const causes = event.causes.map((cause) => cause.event);
  // The latest events stop at the first that is left out, so that they are all of their period.
  const recent = [];
  for (let index = position; index > 0 && recent.length < RECENT_COUNT && !sequence.events[index].omitted; index--) {
    if (sequence.events[index - 1].row !== null) recent.push(sequence.events[index - 1]);
  }
  const root = event.root?.clock < clock ? [event.root] : [];
  const shown = [...new Set([event, ...causes, ...root, ...recent])];
  if (shown.length === 1) return [];
  const start = shown.reduce((earliest, each) => Math.min(earliest, each.clock), clock);
  const oldest = recent.at(-1) ?? event;
  const before = sequence.events.slice(0, oldest.position + 1).filter((each) => each.clock > start);
  const hasOmissions = before.some((each) => each.omitted || (each.row !== null && !shown.includes(each)));
  const getRole = (each) => (each === event ? "target" : causes.includes(each) ? "distilled" : "left");
  const getLane = (each) => (each.sequence === sequence ? each.label : `${each.label} in ${each.sequenceName}`);
  const bands = hasOmissions ? [[start, oldest.clock, "omitted", "Other events are not drawn"]] : [];
  const legend = [
    ["target", event.row === null ? "this moment" : "this event"],
    causes.length > 0 && ["distilled", event.answer.status === "surprising" ? "holds it back" : "cause"],
    ["left", "other event"],
    hasOmissions && ["omitted", "other events are not drawn"],
  ];
  return [
    drawLanes(shown, createLogAxis(shown, clock, -1), { getLane, getRole, bands }),
    drawLegend(legend, "Time counts back from it, on a log scale."),
  ];
}

function drawCauses(event) {
  const { causes } = event;
  if (causes.length === 0) return [];
  const isLowered = event.answer.status === "surprising";
  const getRatio = ({ effect }) => (effect === null ? null : Math.min(Math.exp(isLowered ? effect : -effect), 1));
  const columns = [
    { name: isLowered ? "Held back by" : "Cause", draw: (cause) => linkEvent(cause.event) },
    causes.some((cause) => cause.event.sequence !== event.sequence) && {
      name: "Sequence",
      draw: (cause) => linkSequence(cause.event.sequence),
    },
    { name: "Earlier by", draw: (cause) => formatSpan(event.clock - cause.event.clock) },
    causes.some(({ probability }) => probability !== null) && {
      name: "Chance that it is the direct cause",
      draw: ({ probability }) => formatProbability(probability),
    },
    causes.length > 1 && {
      name: isLowered ? "Share that it alone holds back" : "Chance without it alone",
      draw: (cause) => (getRatio(cause) === null ? "" : formatProbability(isLowered ? 1 - getRatio(cause) : getRatio(cause))),
    },
    ...listLogColumns((cause) => cause.event),
  ];
  const isReplaceable = causes.length > 1 && causes.some((cause) => getRatio(cause) > 0.9);
  const note = "Removing one of these alone changes little, since the others stand in for it. They count together.";
  const links = [...new Set(causes.map(({ link }) => LINKS[link]))].filter(Boolean);
  return [
    drawTable(columns.filter(Boolean), causes),
    isReplaceable ? drawParagraph("help", note) : "",
    ...(links.length ? [html("h3", {}, "In the whole log"), drawLinkList(links)] : []),
  ];
}

function drawIncidentNote(event) {
  const { incident, root, parent } = event;
  if (!root) return "";
  const size = incident ? linkIncident(incident, `an incident of ${formatCount(incident.eventCount, "event")}`) : "an incident";
  if (root === event) return drawParagraph("", "It began ", size, ".");
  const source = parent && parent !== root ? [" Its likeliest direct cause is ", linkEvent(parent), "."] : [];
  return drawParagraph("", "It is part of ", size, ", which began with ", linkEvent(root), ".", ...source);
}

function drawEventCard(event, heading) {
  const cells = COLUMNS.filter(({ cells }) => cells[event.index]).map(({ name, cells }) => `${name}: ${cells[event.index]}`);
  const facts = [
    html("span", {}, "sequence ", linkSequence(event.sequence)),
    event.row !== null && `row ${event.row}`,
    ...cells.map(isolateText),
  ];
  const sentence = event.answer?.sentence.map(getText).join(" ");
  return html(
    "article",
    { class: "card" },
    heading,
    drawParagraph("facts", ...joinNodes(facts.filter(Boolean), " · ")),
    drawParagraph("sentence", sentence ?? `This page has no answer for this event. Ask chd why --row=${event.row}.`),
    drawIncidentNote(event),
    ...drawEventTimeline(event),
    ...drawCauses(event),
  );
}

const drawLinkedCard = (event) => drawEventCard(event, html("h3", {}, linkEvent(event, `${event.label} at ${event.time}`)));

function drawEventView(event, context) {
  const { childCount, descendantCount, children } = event;
  const card = drawEventCard(event, html("h2", {}, linkKind(event.kind, event.label), ` at ${event.time}`));
  if (childCount === null) return [card];
  const later = descendantCount > childCount ? `, and of ${thousands(descendantCount)} with those that followed from them` : "";
  const summary = childCount ? `It is the likeliest direct cause of ${formatCount(childCount, "event")}${later}.` : "Nothing: it is the likeliest cause of no event.";
  const shortfall = children.length < childCount ? ` This page holds ${thousands(children.length)} of the direct ones.` : "";
  return [
    card,
    html("h2", {}, "What it set off"),
    drawParagraph("offspring", summary, shortfall),
    children.length ? drawEventTable(children.toSorted(compareClocks), context) : "",
  ];
}
