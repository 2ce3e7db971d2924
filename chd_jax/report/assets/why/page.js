// Shows the view that the address names.

const KEYS = "view id from to name root sequence kind cause status column min max value sort page per_page";
const DEFAULT_VIEW = { ...Object.fromEntries(KEYS.split(" ").map((key) => [key, ""])), at: "top" };
const PAPER_WIDTH = 640;

// Each gives the item with an id, and draws it.
const DETAIL_VIEWS = new Map([
  ["event", [(id) => EVENTS_BY_ID.get(id), drawEventView]],
  ["sequence", [(id) => SEQUENCES_BY_NAME.get(id), drawSequenceView]],
  ["incident", [(id) => INCIDENTS_BY_ID.get(id), drawIncidentView]],
  ["kind", [(id) => KINDS.get(id), drawKindView]],
  ["link", [(id) => LINKS.find((link) => link.id === id), drawLinkView]],
]);

// Each draws the list of the section with its name.
const LIST_VIEWS = new Map([
  ["events", (context) => drawEventTable(selectEvents(context.view), context)],
  ["sequences", (context) => drawSequenceTable(search(SEQUENCES, ({ name }) => name, context.view.name), context)],
  ["incidents", (context) => drawIncidentTable(context.view.root ? (INCIDENTS_BY_KIND.get(context.view.root) ?? []) : INCIDENTS, context)],
]);

function addOptions(name, values, getLabel) {
  const options = [...new Set(values)].sort(compareText).map((value) => new Option(getLabel(value), value));
  document.querySelector(`[name=${name}]`)?.append(...options);
}

function fitGraph(width = byId("graph")?.parentElement.clientWidth) {
  const graph = byId("graph");
  if (!graph || !width || Number(graph.dataset.width) === width) return;
  graph.dataset.width = width;
  drawGraph(graph, width);
}

function showHome(context) {
  if (byId("cards")) showPage(byId("cards"), ANSWERED, (events) => events.map(drawLinkedCard), { ...context, empty: "No answers" });
  byId("kind-table")?.replaceChildren(drawKindTable(context));
  fitGraph();
}

function showColumnFilters({ column }) {
  const chosen = COLUMNS.find(({ name }) => name === column);
  for (const label of document.querySelectorAll("[data-numeric]")) {
    label.hidden = !chosen || String(chosen.isNumeric) !== label.dataset.numeric;
  }
}

function showView(view, go) {
  const [context, name] = [{ view, go }, view.view];
  const section = DETAIL_VIEWS.has(name) ? "detail" : LIST_VIEWS.has(name) && byId(name) ? name : "home";
  document.body.dataset.section = section;
  for (const each of document.querySelectorAll("[data-views] > section")) each.hidden = each.id !== section;
  for (const list of document.querySelectorAll(".list, #detail")) list.replaceChildren();
  showColumnFilters(view);
  if (section === "home") return showHome(context);
  if (section !== "detail") return byId(section).querySelector(".list").append(LIST_VIEWS.get(name)(context));
  const [findItem, drawItem] = DETAIL_VIEWS.get(name);
  const item = findItem(view.id);
  byId("detail").append(...(item === undefined ? [drawParagraph("caveat", `This page has no such ${name}.`)] : drawItem(item, context)));
}

addOptions("kind", SHOWN_BY_KIND.keys(), getKindLabel);
addOptions("cause", ANSWERED.flatMap(({ causes }) => causes.map(({ event }) => event.kind)), getKindLabel);
addOptions("root", INCIDENTS_BY_KIND.keys(), getKindLabel);
addOptions("column", COLUMNS.map(({ name }) => name), String);
for (const node of document.querySelectorAll("[data-status]")) {
  const view = { view: "events", status: node.dataset.status };
  node.replaceChildren(linkCount(view, Number(node.dataset.count), selectEvents(view).length, node.textContent));
}
window.addEventListener("resize", () => fitGraph());
window.addEventListener("beforeprint", () => byId("home").hidden || fitGraph(PAPER_WIDTH));
window.addEventListener("afterprint", () => fitGraph());
startView(DEFAULT_VIEW, showView);
