// Numbers as words, and the links between views.

const formatCount = (count, noun) => `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;

// A model's estimate is never given as 0% or 100%. A share of counts may be.
function formatShare(share, isCertain = true) {
  if (share === null) return "";
  if (share <= 0.005) return share === 0 && isCertain ? "0%" : "<1%";
  if (share >= 0.995) return share === 1 && isCertain ? "100%" : ">99%";
  return `${Math.round(100 * share)}%`;
}
const formatProbability = (probability) => formatShare(probability, false);

function formatSpan(span) {
  const units = Object.entries(DATA.units);
  if (span === 0) return "0";
  const [name, length] = units.findLast(([, length]) => length <= 1.005 * span) ?? units[0];
  return `${(span / length).toLocaleString("en", { maximumSignificantDigits: 2 })} ${name}`;
}

const isolateText = (text) => html("bdi", {}, text);
const joinNodes = (nodes, separator) => nodes.flatMap((node, index) => (index ? [separator, node] : [node]));
const drawParagraph = (style, ...children) => html("p", { class: style }, ...children);

// A page that has no such view gives plain text.
function drawLink(view, ...children) {
  const hasView = document.body.querySelector("main [data-views]")?.dataset.views.split(" ").includes(view.view);
  return hasView ? html("a", { href: linkTo(view) }, ...children) : html("span", {}, ...children);
}
const linkEvent = (event, text = event.label) => drawLink({ view: "event", id: event.id }, isolateText(text));
const linkKind = (name, label = getKindLabel(name)) => drawLink({ view: "kind", id: name }, isolateText(label));
const linkSequence = ({ name }) => drawLink({ view: "sequence", id: name }, isolateText(name));
const linkIncident = ({ id }, ...children) => drawLink({ view: "incident", id }, ...children);

// A count over the whole log says so before it opens a shorter list.
function linkCount(view, count, shownCount, text = thousands(count)) {
  const note = shownCount < count ? ` (${shownCount ? thousands(shownCount) : "none"} on this page)` : "";
  return html("span", {}, shownCount ? drawLink(view, text) : text, note);
}

// `[[key, items]]`, the largest group first.
const groupBySize = (items, getKey) => [...Map.groupBy(items, getKey)].sort((a, b) => b[1].length - a[1].length);

// "12 × CRP, Release and 2 more".
function summarizeKinds(events, maxCount = 3) {
  const groups = groupBySize(events, (event) => event.label);
  const names = groups.slice(0, maxCount).map(([label, members]) => (members.length > 1 ? `${thousands(members.length)} × ${label}` : label));
  const restCount = groups.slice(maxCount).reduce((sum, [, members]) => sum + members.length, 0);
  return names.join(", ") + (restCount ? ` and ${thousands(restCount)} more` : "");
}
