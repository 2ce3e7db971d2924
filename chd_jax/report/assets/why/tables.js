// Paged tables that sort by the figure in any column. They use the view's key `sort`.

const compareText = new Intl.Collator("en", { numeric: true }).compare;

// A column is {name, getKey, draw}. `draw` defaults to the key, and a null key sorts last.
function drawTable(columns, rows, drawHeading = (column) => column.name) {
  const drawCell = (row, _, index) => {
    const { getKey, draw } = columns[index];
    const value = (draw ?? getKey)(row);
    return typeof value === "number" ? thousands(value) : value;
  };
  const table = wideTable(columns.map(({ name }) => name), rows, drawCell);
  table.querySelectorAll("th").forEach((cell, index) => cell.replaceChildren(drawHeading(columns[index], index, cell)));
  return table;
}

// `sort` is a column's number from 1, which is negative for a descending order.
function sortRows(columns, rows, sort) {
  const column = columns[Math.abs(sort) - 1];
  if (!column) return rows;
  const compare = (a, b) => (typeof a === "number" ? a - b : compareText(a, b));
  return rows
    .map((row) => [column.getKey(row), row])
    .sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : Math.sign(sort) * compare(a, b)))
    .map(([, row]) => row);
}

function drawPagedTable(columns, rows, { view, go }, empty, id = "rows") {
  const [list, sort] = [html("div", { id, tabindex: -1, class: "sortable" }), Number(view.sort)];

  function drawHeading(column, index, cell) {
    const isSorted = Math.abs(sort) === index + 1;
    const next = isSorted ? -sort : (index + 1) * (column.isDescending ? -1 : 1);
    const button = html("button", { type: "button", "data-key": `sort ${index}` }, column.name);
    if (isSorted) cell.setAttribute("aria-sort", sort > 0 ? "ascending" : "descending");
    button.onclick = () => go({ sort: next, page: "", at: id });
    return button;
  }

  const draw = (items) => (items.length ? [drawTable(columns, items, drawHeading)] : []);
  showPage(list, sortRows(columns, rows, sort), draw, { view, go, empty, pageSizes: [25, 100, 500] });
  return list;
}

const createCountColumn = (name, getKey, draw) => ({ name, getKey, draw, isDescending: true });

// `getEvent` gives the event of a row.
const listLogColumns = (getEvent = (event) => event) =>
  COLUMNS.map(({ name, cells, isNumeric }) => {
    const getCell = (row) => cells[getEvent(row).index];
    const getKey = (row) => (getCell(row) === "" ? null : isNumeric ? Number(getCell(row)) : getCell(row));
    return { name, getKey, draw: (row) => isolateText(getCell(row)), isDescending: isNumeric };
  });

// The status or, where it lists any, the strongest event.
function drawReason(event) {
  const [first, ...others] = event.causes;
  if (!first && event.answer && event.position === 0 && !event.omitted) return "First in its sequence";
  if (!first) return event.answer ? DATA.statuses[event.answer.status][0] : "";
  const prefix = event.answer.status === "surprising" ? "In spite of " : "";
  const delay = `, ${formatSpan(event.clock - first.event.clock)} earlier`;
  return html("span", {}, prefix, linkEvent(first.event), delay, others.length ? `, and ${others.length} more` : "");
}

// Columns that would be empty, or the same in every row, are left out.
function drawEventTable(events, context, empty = "No event matches") {
  const hasAny = (getValue) => events.some((event) => (getValue(event) ?? null) !== null);
  const createChanceColumn = (name, key) => {
    const getKey = (event) => event.answer?.[key] ?? null;
    return hasAny(getKey) && { name, getKey, draw: (x) => formatProbability(getKey(x)), isDescending: key === "heldBack" };
  };
  const columns = [
    { name: "Time", getKey: (event) => event.clock, draw: (event) => linkEvent(event, event.time) },
    context.view.view !== "sequence" &&
      SEQUENCES.length > 1 && { name: "Sequence", getKey: (x) => x.sequenceName, draw: (x) => linkSequence(x.sequence) },
    { name: "Kind", getKey: (event) => event.label, draw: (event) => isolateText(event.label) },
    { name: "Why", getKey: (event) => (event.answer ? html("p", {}, drawReason(event)).textContent : null), draw: drawReason },
    createChanceColumn("Chance without its causes", "survival"),
    context.view.status === "surprising" && createChanceColumn("Share held back", "heldBack"),
    hasAny((event) => event.descendantCount) && createCountColumn("Events it set off", (event) => event.descendantCount),
    ...listLogColumns(),
  ];
  return drawPagedTable(columns.filter(Boolean), events, context, empty);
}

// The answers that pass the filters of the view "events".
function selectEvents({ sequence = "", kind, cause, status, column, min, max, value }) {
  const { cells, isNumeric } = COLUMNS.find(({ name }) => name === column) ?? {};
  const isWithin = (cell) => !(min || max) || (cell !== "" && !(min && +cell < +min) && !(max && +cell > +max));
  const found = ANSWERED.filter(
    (event) =>
      (!kind || event.kind === kind) &&
      (!cause || event.causes.some((each) => each.event.kind === cause)) &&
      (!status || event.answer.status === status) &&
      (!isNumeric || isWithin(cells[event.index])),
  );
  // A name is looked up among all, or another filter could turn an exact name into a part of one.
  const keepMatches = (events, getName, query) => {
    const matches = new Set(search(ANSWERED, getName, query));
    return events.filter((event) => matches.has(event));
  };
  const named = sequence ? keepMatches(found, (event) => event.sequenceName, sequence) : found;
  return cells && !isNumeric && value ? keepMatches(named, (event) => cells[event.index], value) : named;
}
