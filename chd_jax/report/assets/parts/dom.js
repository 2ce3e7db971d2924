// Builds elements. Users' text only ever becomes text nodes and attribute values.

const builder = (namespace) => (tag, attributes, ...children) => {
  const node = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
};
const html = builder("http://www.w3.org/1999/xhtml");
const svg = builder("http://www.w3.org/2000/svg");

const byId = (id) => document.getElementById(id);
const thousands = (number) => number.toLocaleString("en");

// A table that fits a phone. Each row may have a `role`, and `cell(row, name, index)` fills a cell.
function wideTable(columns, rows, cell = (row, name) => row[name]) {
  const heading = (name) => html("th", { scope: "col" }, name);
  const cells = (row) =>
    columns.map((name, i) => html("td", { "data-label": name }, cell(row, name, i) ?? ""));
  return html(
    "table",
    { class: "wide" },
    html("thead", {}, html("tr", {}, ...columns.map(heading))),
    html("tbody", {}, ...rows.map((row) => html("tr", { class: row.role ?? "" }, ...cells(row)))),
  );
}
