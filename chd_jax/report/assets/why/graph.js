// The graph of links. dagre lays it out where that fits, and otherwise the kinds form one column.

const BOX_WIDTH = 170; // The most. A longer name wraps.

// Each layout takes a Map of kinds to the sizes of their boxes. It gives the `width` and `height`,
// each kind's centre in `centres`, and for each link a path through its `points` and where its `handle` fits.
function layOutByRank(sizes, links, rankdir) {
  const graph = new dagre.graphlib.Graph().setGraph({ rankdir, acyclicer: "greedy", nodesep: 16, edgesep: 14, ranksep: 50, marginx: 8, marginy: 8 });
  const ids = new Map([...sizes.keys()].map((kind, index) => [kind, `n${index}`]));
  for (const [kind, size] of sizes) graph.setNode(ids.get(kind), { ...size });
  for (const { cause, effect, direction, share } of links) {
    // Cycles are broken at the lightest links, so the main ones point one way.
    const weight = direction === "raises" ? 2 + Math.round(30 * share) : 1;
    graph.setEdge(ids.get(cause), ids.get(effect), { width: 8, height: 8, labelpos: "c", weight });
  }
  dagre.layout(graph);
  const edges = links.map(({ cause, effect }) => graph.edge(ids.get(cause), ids.get(effect)));
  const centres = new Map([...ids].map(([kind, id]) => [kind, graph.node(id)]));
  const { width, height } = graph.graph();
  // An arrow meets the side of a box that faces the next rank, or it could pass behind a neighbour.
  const [along, across, length, breadth] = rankdir === "LR" ? ["x", "y", "width", "height"] : ["y", "x", "height", "width"];
  const attachEnd = (box, point) => ({
    [along]: box[along] + (Math.sign(point[along] - box[along]) * box[length]) / 2,
    [across]: box[across] + (box[breadth] / 2 - 3) * Math.tanh((point[across] - box[across]) / box[breadth]),
  });
  const paths = edges.map(({ points, x, y }, index) => {
    const [inner, { cause, effect }] = [points.slice(1, -1), links[index]];
    const ends = [attachEnd(centres.get(cause), inner[0]), attachEnd(centres.get(effect), inner.at(-1))];
    return { points: [ends[0], ...inner, ends[1]], handle: { x, y } };
  });
  return { width, height, centres, paths };
}

// Arrows go down on the right of the column, and up on its left.
function layOutInColumn(sizes, links, width) {
  const { centres: ranked } = layOutByRank(sizes, links, "TB");
  const kinds = [...sizes.keys()].sort((a, b) => ranked.get(a).y - ranked.get(b).y);
  const widest = Math.max(...[...sizes.values()].map((size) => size.width));
  const centres = new Map();
  let height = 0;
  for (const kind of kinds) {
    centres.set(kind, { x: width / 2, y: height + 10 + sizes.get(kind).height / 2 });
    height += sizes.get(kind).height + 20;
  }
  const paths = links.map(({ cause, effect }) => {
    const [top, bottom] = [centres.get(cause).y, centres.get(effect).y];
    const side = Math.sign(bottom - top);
    const getEnd = (kind, y) => ({ x: width / 2 + (side * sizes.get(kind).width) / 2, y });
    const reach = widest / 2 + ((width - widest) / 2 - 8) * Math.sqrt(Math.abs(bottom - top) / height);
    const [x, start, end] = [width / 2 + side * reach, top + 5 * side, bottom - 5 * side];
    const handle = { x, y: (top + bottom) / 2 };
    return { points: [getEnd(cause, start), { x, y: start }, { x, y: end }, getEnd(effect, end)], handle };
  });
  return { width, height, centres, paths };
}

// A smooth curve from the first point to the last, through the middles of the segments between.
function formatCurve([first, ...points]) {
  const getEnd = ({ x, y }, next, isLast) => (isLast ? `${next.x} ${next.y}` : `${(x + next.x) / 2} ${(y + next.y) / 2}`);
  const bends = points.slice(0, -1).map((point, i) => `Q${point.x} ${point.y} ${getEnd(point, points[i + 1], i === points.length - 2)}`);
  return `M${first.x} ${first.y}${bends.join("")}`;
}

function findNearestPoint(path, { x, y }) {
  const length = path.getTotalLength();
  const points = Array.from({ length: 31 }, (_, index) => path.getPointAtLength(length * (0.2 + index / 50)));
  const getDistance = (point) => Math.hypot(point.x - x, point.y - y);
  return points.reduce((a, b) => (getDistance(b) < getDistance(a) ? b : a));
}

function drawGraph(container, width) {
  const links = DATA.arrows.map((index) => LINKS[index]);
  const drawBox = (kind) => {
    const box = Object.assign(linkKind(kind), { className: "box" });
    box.style.maxWidth = `${Math.min(BOX_WIDTH, width * 0.55)}px`;
    return [kind, box];
  };
  const boxes = new Map(links.flatMap(({ cause, effect }) => [cause, effect]).map(drawBox));
  container.replaceChildren(...boxes.values());
  const sizes = new Map([...boxes].map(([kind, box]) => [kind, { width: box.offsetWidth, height: box.offsetHeight }]));
  const ranked = ["LR", "TB"].values().map((direction) => layOutByRank(sizes, links, direction));
  const layout = ranked.find((each) => each.width <= width) ?? layOutInColumn(sizes, links, Math.min(width, 700));
  for (const [kind, box] of boxes) {
    const [{ x, y }, size] = [layout.centres.get(kind), sizes.get(kind)];
    Object.assign(box.style, { left: `${x - size.width / 2}px`, top: `${y - size.height / 2}px` });
  }

  const drawAnchor = ({ id, direction, claim }, attributes, ...shapes) =>
    svg("a", { href: linkTo({ view: "link", id }), ...attributes, class: `${attributes.class} ${direction}` }, svg("title", {}, claim), ...shapes);
  const arrows = links.map((link, index) => {
    const d = formatCurve(layout.paths[index].points);
    const shaft = { d, "stroke-width": 1 + 3 * Math.min(link.share, 1), "marker-end": `url(#head-${link.direction})` };
    return drawAnchor(link, { class: "arrow", tabindex: -1 }, svg("path", { class: "reach", d }), svg("path", shaft));
  });
  // Handles lie above all arrows, so the middle of an arrow always opens its own link.
  const handles = links.map((link, index) => {
    const { x: cx, y: cy } = findNearestPoint(arrows[index].lastChild, layout.paths[index].handle);
    return drawAnchor(link, { class: "handle" }, svg("circle", { cx, cy, r: 5 }));
  });
  const heads = ["raises", "lowers"].map((direction) => {
    const size = { markerUnits: "userSpaceOnUse", markerWidth: 10, markerHeight: 10, refX: 9, refY: 5, orient: "auto" };
    return svg("marker", { id: `head-${direction}`, class: direction, ...size }, svg("path", { d: "M0 0L10 5L0 10Z" }));
  });
  const size = { width: layout.width, height: layout.height };
  container.append(svg("svg", { ...size, role: "group", "aria-label": "The links" }, ...heads, ...arrows.reverse(), ...handles));
  container.style.width = `${layout.width}px`;
}
