// Incidents: their list, and each one's tree.

const MAX_OUTLINE_ROWS = 25;

function drawIncidentTable(incidents, context) {
  const columns = [
    { name: "Began at", getKey: ({ root }) => root.clock, draw: (x) => linkIncident(x, x.root.time) },
    { name: "Began with", getKey: ({ root }) => root.label, draw: ({ root }) => isolateText(root.label) },
    SEQUENCES.length > 1 && { name: "Sequence", getKey: (x) => x.root.sequenceName, draw: (x) => linkSequence(x.root.sequence) },
    createCountColumn("Events", (incident) => incident.eventCount),
    INCIDENTS.some((x) => x.sequenceCount > 1) && createCountColumn("Sequences", (x) => x.sequenceCount),
    createCountColumn("Lasted", ({ span }) => span, ({ span }) => formatSpan(span)),
    { name: "Then came", getKey: ({ events, root }) => summarizeKinds(events.filter((x) => x !== root)) },
  ];
  return drawPagedTable(columns.filter(Boolean), incidents, context, "No incident matches");
}

// Folds the tree: siblings of one kind and sequence are one node, and so are their own repeats.
function foldTree(events, root) {
  const createNode = (first) => ({ first, events: [], children: new Map() });
  const [top, nodes] = [createNode(root), new Map()];
  for (const event of events) {
    const parent = nodes.get(event.parent) ?? top;
    const key = `${event.scope} ${event.label}`;
    const isRepeat = parent !== top && key === `${parent.first.scope} ${parent.first.label}`;
    if (event !== root && !isRepeat && !parent.children.has(key)) parent.children.set(key, createNode(event));
    const node = event === root ? top : isRepeat ? parent : parent.children.get(key);
    node.events.push(event);
    nodes.set(event, node);
  }
  return top;
}

// The first `MAX_OUTLINE_ROWS` nodes, level by level, as nested lists.
function drawOutline(events, incident) {
  const top = foldTree(events, incident.root);
  const shown = [top];
  for (const node of shown) shown.push(...[...node.children.values()].slice(0, MAX_OUTLINE_ROWS - shown.length));
  const drawNode = ({ first, events, children }) => {
    const delays = [...new Set([first, events.at(-1)].map(({ clock }) => formatSpan(clock - incident.root.clock)))];
    const sequence = incident.sequenceCount > 1 ? [" in ", linkSequence(first.sequence)] : [];
    const items = [...children.values()].filter((node) => shown.includes(node)).map(drawNode);
    return html(
      "li",
      {},
      events.length > 1 ? `${thousands(events.length)} × ` : "",
      linkEvent(first),
      ...sequence,
      html("small", {}, first === incident.root ? ` at ${first.time}` : ` after ${delays.join(" to ")}`),
      items.length ? html("ul", {}, ...items) : "",
    );
  };
  const restCount = shown.reduce((rest, node) => rest - node.events.length, events.length);
  const rest = restCount ? drawParagraph("help", `The table has the other ${formatCount(restCount, "event")}.`) : "";
  return [html("ul", { class: "outline" }, drawNode(top)), rest];
}

function drawIncidentView(incident, context) {
  const { root, eventCount, sequenceCount, span } = incident;
  const events = [root, ...incident.events.filter((event) => event !== root).sort(compareClocks)];
  const where = sequenceCount > 1 ? [`across ${formatCount(sequenceCount, "sequence")}`] : ["in ", linkSequence(root.sequence)];
  const shortfall = events.length < eventCount ? ` This page holds ${thousands(events.length)} of them, from the root on.` : "";
  const lanes = drawLanes(events, createLogAxis(events, root.clock, 1), {
    getLane: (event) => (sequenceCount > 1 ? `sequence ${event.sequenceName}` : event.label),
    getRole: (event) => (event === root ? "target" : "distilled"),
    edges: events.filter((event) => event.parent).map((event) => [event.parent, event]),
  });
  const legend = [["target", "the root"], ["distilled", "what followed"]];
  return [
    html("h2", {}, "An incident that began with ", isolateText(root.label)),
    drawParagraph("lead", `${formatCount(eventCount, "event")} over ${formatSpan(span)}, `, ...where, `, from ${root.time}.${shortfall}`),
    html(
      "div",
      { class: "card" },
      lanes,
      drawLegend(legend, "A line joins each event to its likeliest direct cause. Time counts from the root, on a log scale."),
      ...drawOutline(events, incident),
    ),
    drawEventTable(events, context),
  ];
}
