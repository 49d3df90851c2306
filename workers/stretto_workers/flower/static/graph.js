// One scope's graph, left to right. A large one is drawn as a square for each task.
import { button, byId, count, draw, duration, el, shorten, stepName } from "./common.js";

const WIDTH = 150, HEIGHT = 48, GAP_X = 40, GAP_Y = 14, PASSAGE = 4, MARGIN = 22;
const SQUARES_FROM = 80, SQUARE = 11, PITCH = 14, SQUARES_HIGH = 16;

// An edge to an earlier node is a Flow's loop. Each node goes one column past its last parent.
function arrange({ nodes, edges }) {
  const boxes = new Map(nodes.map((node, order) => [node.id, { node, order, column: 0, parents: [], height: HEIGHT }]));
  const links = edges.map(([from, to]) => ({ from: boxes.get(from), to: boxes.get(to) }));
  for (const link of links) {
    link.loop = link.to.order <= link.from.order;
    if (!link.loop) link.to.parents.push(link.from);
  }
  const columns = [];
  for (const box of boxes.values()) {
    box.column = box.parents.reduce((last, parent) => Math.max(last, parent.column + 1), 0);
    (columns[box.column] ??= []).push(box);
  }
  return { columns, links };
}

// An edge over several columns gets a passage through each, so that it never runs behind a node.
function place(columns, links) {
  columns.flat().forEach((box) => (box.parents = []));
  for (const link of links.filter((each) => !each.loop)) {
    link.way = [link.from];
    for (let column = link.from.column + 1; column < link.to.column; column++) {
      const passage = ((link.from.passages ??= {})[column] ??= { column, parents: [link.way.at(-1)], height: PASSAGE });
      if (!columns[column].includes(passage)) columns[column].push(passage);
      link.way.push(passage);
    }
    link.to.parents.push(link.way.at(-1));
    link.way.push(link.to);
  }
  const extent = (column) => column.reduce((sum, box) => sum + box.height + GAP_Y, -GAP_Y);
  const pull = (box) => box.parents.reduce((sum, parent) => sum + parent.y, 0) / (box.parents.length || 1);
  const height = Math.max(...columns.map(extent));
  for (const column of columns) {
    let top = MARGIN + (height - extent(column)) / 2;
    for (const box of column.sort((a, b) => pull(a) - pull(b))) {
      Object.assign(box, { x: MARGIN + box.column * (WIDTH + GAP_X), y: top + box.height / 2 });
      top += box.height + GAP_Y;
    }
  }
  return height + 2 * MARGIN;
}

function route({ from, to, way, loop }, floor) {
  if (loop) {
    // Down the gap after one column, under everything, and up the gap before the other.
    return `M${from.x + WIDTH},${from.y + 12} h6 q6,0 6,6 V${floor - 6} q0,6 -6,6 H${to.x - 10} q-6,0 -6,-6 ` +
      `V${to.y + 18} q0,-6 6,-6 h8`;
  }
  return `M${from.x + WIDTH},${from.y}` + way.slice(1).map((box, n) => {
    const middle = box.x - GAP_X / 2;
    return ` C${middle},${way[n].y} ${middle},${box.y} ${box.x - 8},${box.y} H${box.node ? box.x - 2 : box.x + WIDTH}`;
  }).join("");
}

function caption({ kind, state, children, seconds, visits }) {
  const detail = children?.total > 1 ? `${count(children.done)}/${count(children.total)}`
    : state === "succeeded" ? duration(seconds) : state;
  const name = shorten(kind.replace(/^(prompt|workflow)_|_(execution|generation|run|loader)$/g, "").replaceAll("_", " "), 21 - detail.length);
  return `${visits > 1 ? `${visits}× ` : ""}${name} · ${detail}`;
}

function shape(node, x, y, chosen, go, ...parts) {
  return el("g", {
    class: `node ${node.state}${node.path === chosen ? " chosen" : ""}`, transform: `translate(${x},${y})`,
    role: "button", tabindex: 0, "data-step": node.id, "aria-label": `${node.id}: ${node.state}`,
    onclick: () => go(node.path), onkeydown: (event) => event.key === "Enter" && go(node.path),
  }, el("title", {}, `${node.id}: ${node.state}`), parts);
}

function boxes({ columns, links }, chosen, go) {
  const loops = links.some((link) => link.loop) ? 16 : 0;
  const height = place(columns, links) + loops, width = columns.length * (WIDTH + GAP_X) - GAP_X + 2 * MARGIN;
  const arrow = el("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" },
    el("path", { d: "M0,0 L8,4 L0,8 z" }));
  return el("svg", { viewBox: `0 0 ${width} ${height}`, style: { maxWidth: `${width}px`, minWidth: `${width * 0.72}px` } },
    el("defs", {}, arrow),
    links.map((link) => el("path", { class: `edge${link.loop ? " loop" : ""}`, d: route(link, height - MARGIN), "marker-end": "url(#arrow)" })),
    columns.flat().filter((box) => box.node).map(({ node, x, y }) => shape(node, x, y - HEIGHT / 2, chosen, go,
      el("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
      el("circle", { cx: 14, cy: 17, r: 4 }),
      el("foreignObject", { width: WIDTH, height: HEIGHT }, el("div", { class: "name" }, node.id), el("div", {}, caption(node))))));
}

// Columns wrap like lines of text. Only the chosen task's edges are drawn.
function squares({ columns, links }, chosen, go, width) {
  const high = Math.max(SQUARES_HIGH, Math.ceil((Math.max(...columns.map((column) => column.length)) * PITCH) / (width * 0.8)));
  let x = MARGIN, y = MARGIN, lineHeight = 0;
  for (const column of columns) {
    const wide = Math.ceil(column.length / high) * PITCH;
    if (x + wide > width - MARGIN) [x, y, lineHeight] = [MARGIN, y + lineHeight + 8, 0];
    column.forEach((box, n) => Object.assign(box, { x: x + Math.floor(n / high) * PITCH, y: y + (n % high) * PITCH }));
    x += wide + 8;
    lineHeight = Math.max(lineHeight, Math.min(column.length, high) * PITCH);
  }
  const centre = (box) => `${box.x + SQUARE / 2},${box.y + SQUARE / 2}`;
  return el("svg", { class: "squares", viewBox: `0 0 ${width} ${y + lineHeight + MARGIN}` },
    columns.flat().map(({ node, x, y }) => shape(node, x, y, chosen, go, el("rect", { width: SQUARE, height: SQUARE, rx: 3 }))),
    links.filter(({ from, to }) => from.node.path === chosen || to.node.path === chosen)
      .map(({ from, to }) => el("path", { class: "edge", d: `M${centre(from)} L${centre(to)}` })));
}

export function drawGraph(graph, chosen, go) {
  draw(byId("trail"), graph.trail, (trail) => trail.map(({ scope, label }) => button("link", () => go("", scope), stepName(label))));
  const holder = byId("graph");
  draw(holder, [graph, chosen, holder.offsetWidth], ([, , width]) =>
    (graph.nodes.length > SQUARES_FROM ? squares : boxes)(arrange(graph), chosen, go, width));
}
