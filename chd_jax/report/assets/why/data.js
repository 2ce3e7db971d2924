// Unpacks what page_data.py packed, into events that refer to each other.

const getText = (number) => DATA.texts[number];
const unpackColumns = (columns, index) =>
  Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values?.[index] ?? null]));

const COLUMNS = DATA.columns.map(([name, numbers]) => {
  const cells = numbers.map(getText);
  const isNumeric = cells.some(Boolean) && cells.every((cell) => Number.isFinite(Number(cell)));
  return { name, cells, isNumeric };
});

// In the order of the log. A moment is an event without a row.
const EVENTS = DATA.events.row.map((row, index) => {
  const { sequence, window, time, clock, kind, label, omitted, childCount, descendantCount } = DATA.events;
  return {
    index,
    row,
    id: row === null ? `moment-${index}` : String(row),
    sequenceName: getText(sequence[index]),
    scope: window?.[index] ?? sequence[index],
    time: getText(time[index]),
    clock: clock[index],
    kind: getText(kind[index]),
    label: getText(label[index]),
    omitted: omitted[index] ?? 0,
    childCount: childCount[index],
    descendantCount: descendantCount[index],
    answer: null,
    causes: [],
    children: [],
  };
});

let causeIndex = 0;
const ANSWERED = DATA.answers.event.map((index, number) => {
  const { status, sentence, survival, heldBack, causeCount } = unpackColumns(DATA.answers, number);
  const causes = Array.from({ length: causeCount }, () => unpackColumns(DATA.causes, causeIndex++));
  for (const cause of causes) cause.event = EVENTS[cause.event];
  return Object.assign(EVENTS[index], { causes, answer: { status: getText(status), sentence, survival, heldBack } });
});

// Where windows share an event, the one with the answer has the id.
const EVENTS_BY_ID = new Map([...EVENTS, ...ANSWERED].map((event) => [event.id, event]));

const INCIDENTS = DATA.incidents.map(([row, eventCount, sequenceCount, span]) => ({
  id: String(row),
  root: EVENTS_BY_ID.get(String(row)),
  eventCount,
  sequenceCount,
  span,
  events: [],
}));
const INCIDENTS_BY_ID = new Map(INCIDENTS.map((incident) => [incident.id, incident]));

for (const event of EVENTS) {
  const [parent, root] = [DATA.events.parent, DATA.events.incident].map((rows) => String(rows[event.index]));
  event.parent = EVENTS_BY_ID.get(parent);
  event.parent?.children.push(event);
  event.root = EVENTS_BY_ID.get(root);
  event.incident = INCIDENTS_BY_ID.get(root);
  event.incident?.events.push(event);
}

const compareClocks = (a, b) => a.clock - b.clock;
const PARTIAL_SEQUENCES = new Map(DATA.sequences.map(([name, ...fields]) => [name, fields]));

// `histogram` counts all events of a sequence that lacks some, and is undefined for the others.
const SEQUENCES = [...Map.groupBy(EVENTS, (event) => event.scope).values()].map((events) => {
  events.sort(compareClocks);
  const real = events.filter((event) => event.row !== null);
  const [name, first, last] = [events[0].sequenceName, real[0] ?? events[0], real.at(-1) ?? events[0]];
  const whole = [real.length, first.clock, last.clock, undefined, first.time, last.time];
  const [eventCount, start, end, histogram, startTime, endTime] = PARTIAL_SEQUENCES.get(name) ?? whole;
  const sequence = { name, events, eventCount, start, end, histogram, startTime, endTime };
  events.forEach((event, position) => Object.assign(event, { sequence, position }));
  return sequence;
});
const SEQUENCES_BY_NAME = new Map(SEQUENCES.map((sequence) => [sequence.name, sequence]));

const LINKS = (DATA.links ?? []).map((link, index) => ({ ...link, id: String(index), examples: [] }));
for (const event of ANSWERED) {
  for (const index of new Set(event.causes.map(({ link }) => link))) LINKS[index]?.examples.push(event);
}

const KINDS = new Map((DATA.kinds ?? []).map((kind) => [kind.name, kind]));
const getKindLabel = (name) => KINDS.get(name)?.label ?? name;
