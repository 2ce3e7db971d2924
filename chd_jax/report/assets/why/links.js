// Kinds of event, and the links between them.

const countAnswers = ({ statuses }) => Object.values(statuses).reduce((a, b) => a + b, 0);
const SHOWN_BY_KIND = Map.groupBy(ANSWERED, (event) => event.kind);
const INCIDENTS_BY_KIND = Map.groupBy(INCIDENTS, (incident) => incident.root.kind);

function linkStatusCount({ name, statuses }, status, text) {
  const shown = (SHOWN_BY_KIND.get(name) ?? []).filter((event) => event.answer.status === status);
  return linkCount({ view: "events", kind: name, status }, statuses[status] ?? 0, shown.length, text);
}

const linkIncidentCount = ({ name, incidentCount }, text) =>
  linkCount({ view: "incidents", root: name }, incidentCount, INCIDENTS_BY_KIND.get(name)?.length ?? 0, text);

function drawKindTable(context) {
  const getShare = (kind) => (countAnswers(kind) ? (kind.statuses.explained ?? 0) / countAnswers(kind) : null);
  const columns = [
    { name: "Kind", getKey: ({ label }) => label, draw: ({ name }) => linkKind(name) },
    createCountColumn("Events", ({ count }) => count),
    createCountColumn("Explained by earlier events", getShare, (kind) => formatShare(getShare(kind)) || "not asked"),
    createCountColumn("Incidents that it began", ({ incidentCount }) => incidentCount, (kind) => linkIncidentCount(kind)),
  ];
  return drawPagedTable(columns, [...KINDS.values()], context, "No events", "kind-rows");
}

function drawLinkList(links) {
  const drawItem = ({ id, claim, details }) =>
    html("li", {}, claim, " ", html("small", {}, details, " ", drawLink({ view: "link", id }, "Examples")));
  return links.length ? html("ul", { class: "findings" }, ...links.map(drawItem)) : html("p", {}, "No clear link.");
}

function drawKindView(kind) {
  const statuses = Object.keys(DATA.statuses).filter((status) => kind.statuses[status]);
  const counts = statuses.map((x) => linkStatusCount(kind, x, `${DATA.statuses[x][0]}: ${thousands(kind.statuses[x])}`));
  if (kind.incidentCount) counts.push(linkIncidentCount(kind, `Began ${formatCount(kind.incidentCount, "incident")}`));
  const drawColumn = (heading, links) => html("div", {}, html("h3", {}, heading), drawLinkList(links));
  return [
    html("h2", {}, isolateText(kind.label), `: ${formatCount(kind.count, "event")}`),
    drawParagraph("tally", ...counts),
    html(
      "div",
      { class: "card columns" },
      drawColumn("What leads to it", LINKS.filter(({ effect }) => effect === kind.name)),
      drawColumn("What it leads to", LINKS.filter(({ cause, effect }) => cause === kind.name && effect !== kind.name)),
    ),
  ];
}

function drawSizeTable([name, rows]) {
  const getMean = ([, eventCount, childCount]) => childCount / eventCount;
  const greatest = Math.max(...rows.map(getMean), 1e-9);
  const drawMean = (row) =>
    html(
      "span",
      { class: "meter" },
      html("i", { style: `width: ${(120 * getMean(row)) / greatest}px` }),
      getMean(row).toLocaleString("en", { maximumSignificantDigits: 2 }),
    );
  const columns = [
    { name, draw: ([range]) => isolateText(range) },
    { name: "Causes", draw: (row) => row[1] },
    { name: "Their direct effects", draw: (row) => row[2] },
    { name: "Effects of each", draw: drawMean },
  ];
  return html("div", { class: "card sizes" }, html("h3", {}, "By the cause's ", isolateText(name)), drawTable(columns, rows));
}

// A link that no answer lists is shown by some of the events that its sentence counts.
function drawInstances({ instances, direction, window }) {
  const drawInstance = (row) => {
    const { sequence, clock, time } = EVENTS_BY_ID.get(String(row));
    const [from, to] = [-0.2, 1.2].map((share) => clock - sequence.start + share * window);
    return html("li", {}, drawLink({ view: "sequence", id: sequence.name, from, to }, time), " in ", linkSequence(sequence));
  };
  const reason =
    direction === "lowers"
      ? "What it holds back never happened, so no event lists it. Here the cause came, and the effect did not follow:"
      : "It is too weak for any single event to list it. Here the cause came, and the effect followed:";
  return [drawParagraph("", reason), html("ul", { class: "instances" }, ...instances.map(drawInstance))];
}

function drawLinkView(link, context) {
  const { cause, effect, direction, claim, details, examples, exampleCount, sizes } = link;
  const isLowered = direction === "lowers";
  const total = `${formatCount(exampleCount, "event")} ${isLowered ? "came in spite of" : "list"} such a cause`;
  const shortfall = examples.length < exampleCount ? `, and ${thousands(examples.length)} of them are on this page.` : ".";
  const view = { ...context.view, status: isLowered ? "surprising" : "" };
  return [
    html("h2", {}, linkKind(cause), isLowered ? " holds back " : " leads to ", linkKind(effect)),
    drawParagraph("lead", claim, " ", details),
    ...sizes.map(drawSizeTable),
    html("h3", {}, "Examples"),
    ...(exampleCount ? [drawParagraph("", total, shortfall), drawEventTable(examples, { ...context, view })] : drawInstances(link)),
  ];
}
