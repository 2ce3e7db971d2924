// Filters and sorts the windows, and draws a card for each.

const ROLES = { d: "distilled", l: "left", t: "target" };
const DEFAULT_VIEW = {
  sequence: "",
  distilled: "",
  target: "",
  status: "",
  order: "explained",
  window: "",
  page: "",
  per_page: "",
};

// The paper's criterion has no shares, only scores. A null score is infinite.
const loss = (record, score) => (record[score] ?? Infinity) - record.score_all;
const SORT_KEYS = {
  explained: (record) => record.window,
  window: (record) => record.window,
  smallest: (record) => record.size,
  largest: (record) => -record.size,
  information: (record) => -record.information,
  sufficient: (record) => -(record.kept_share ?? -loss(record, "score_distilled")),
  necessary: (record) => -(record.lost_share ?? loss(record, "score_left")),
};

const marksOf = (record, role) =>
  record.model_marks.filter((_, i) => ROLES[record.roles[i]] === role).map((i) => DATA.marks[i]);

function select({ sequence, distilled, target, status, order, window }) {
  if (window) return DATA.windows.filter((record) => String(record.window) === window);
  const matches = (record) =>
    (!status || record.status === status) &&
    (!distilled || marksOf(record, "distilled").includes(distilled)) &&
    (!target || marksOf(record, "target").includes(target));
  const key = Object.hasOwn(SORT_KEYS, order) ? SORT_KEYS[order] : SORT_KEYS.explained;
  // Uninformative windows have nothing distilled, and would otherwise lead "fewest distilled".
  const goesLast = (record) => order !== "window" && record.status !== "explained";
  const found = DATA.windows.filter(matches);
  found.sort((a, b) => goesLast(a) - goesLast(b) || key(a) - key(b));
  return search(found, (record) => record.sequence, sequence);
}

function eventsOf(record) {
  return [...record.roles].map((letter, i) => {
    const [role, mark, weight] = [ROLES[letter], DATA.marks[record.marks[i]], record.nats[i]];
    const [row, time, lag] = [record.rows[i], record.times[i], record.lags[i]];
    const measure = role === "target" ? "reliance" : "importance";
    const facts = [`${mark} (${role})`, time, `lag ${lag}, row ${row}`];
    if (weight !== null) facts.push(`${measure} ${weight} nats`);
    const tooltip = facts.join("\n");
    return { role, mark, row, time, lag, weight, tooltip, [measure]: weight?.toFixed(2) };
  });
}

function extent({ roles, sequence_events }) {
  if (sequence_events === null) return `${thousands(roles.length)} events in this window`;
  if (sequence_events === roles.length) return `all ${thousands(roles.length)} events of the sequence`;
  return `${thousands(roles.length)} of the sequence's ${thousands(sequence_events)} events`;
}

function scoreList({ information, kept_share, lost_share }) {
  const scores = [
    ["Information", information, "nats that the history says about the targets; below 0 if it misleads"],
    ["Kept share", kept_share, "of that stays with the distilled events alone; above 1 if they predict better than the whole history"],
    ["Lost share", lost_share, "of that goes without them; above 1 if the rest is worse than no history"],
  ];
  const item = ([name, value, meaning]) =>
    html("li", {}, html("b", {}, `${name}: ${value.toFixed(2)}`), ` ${meaning}.`);
  return html(
    "ul",
    { class: "scores help" },
    ...scores.filter(([, value]) => value !== null).map(item),
    html("li", {}, "Importance and reliance are in nats. One nat is a factor of 2.7 in likelihood."),
  );
}

function card(record, open) {
  const events = eventsOf(record);
  const columns = ["role", "row", "time", "lag", "mark", "importance", "reliance"];
  const details = html("details", {}, html("summary", {}, "Scores and events"));
  const fill = () => details.append(scoreList(record), wideTable(columns, events));
  details.open = open;
  if (open) fill();
  else details.addEventListener("toggle", fill, { once: true });
  const href = linkTo({ window: record.window, at: "windows" });
  const name = ["Sequence ", html("bdi", {}, record.sequence), `, window ${record.window}`];
  return html(
    "article",
    { class: "card" },
    html("h3", {}, html("a", { href }, ...name)),
    " ",
    html("span", { class: "facts" }, `${extent(record)} · cut at ${record.times[record.cut]}`),
    html("p", { class: "sentence" }, record.sentence),
    timeline(record, events, {
      strip: "importance, reliance",
      divider: "cut",
      description: "Timeline; its events are listed below",
    }),
    details,
  );
}

for (const role of ["distilled", "target"]) {
  const marks = [...new Set(DATA.windows.flatMap((record) => marksOf(record, role)))];
  marks.sort(new Intl.Collator("en", { numeric: true }).compare);
  document.querySelector(`[name=${role}]`).append(...marks.map((mark) => new Option(mark, mark)));
}

startView(DEFAULT_VIEW, (view, go) => {
  const single = view.window !== "";
  byId("single").hidden = !single;
  byId("controls").hidden = single;
  const draw = (records) => records.map((record) => card(record, single));
  showPage(byId("cards"), select(view), draw, { view, go, empty: "No window matches" });
});
