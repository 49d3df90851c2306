// Evaluations and backtests: the list, or one's verdict, its plot of quality against cost, and the cases that differ.
import { badge, byId, change, count, dollars, draw, el, emptyRow, figure, get, moment, pager, place, runAddress, watch } from "./common.js";

const STATES = { better: "succeeded", worse: "failed", changed: "waiting", undecided: "pending" };
const share = (n) => `${(100 * n).toFixed(1)}%`;
const number = (n) => (n === null ? "unbounded" : String(Number(n.toPrecision(3))));
const runLink = (id, label) => el("a", { href: runAddress(id) }, label);

const list = (experiments) => [
  el("header", {}, el("h2", {}, "Evaluations and backtests")),
  el("table", { class: "table" }, el("tbody", {}, experiments.length ? experiments.map(({ id, name, status, created }) => el("tr", {},
    el("td", {}, el("a", { href: `#id=${id}` }, `${name} `, el("span", { class: "run-id" }, id))),
    el("td", {}, badge(status)), el("td", {}, moment(created / 1000)))) : emptyRow("None yet. Start one with stretto eval or stretto backtest."))),
];

function plot(scores, costs) {
  const names = Object.keys(scores), [left, right, top, bottom] = [56, 460, 20, 190];
  const dearest = Math.max(...names.map((name) => costs[name])), values = Object.values(scores);
  const [low, high] = [Math.min(0, ...values), Math.max(1, ...values)];
  const x = (cost) => left + (right - left) * (dearest ? cost / dearest : 0), y = (score) => bottom - (bottom - top) * (score - low) / (high - low);
  const label = (text, at, anchor) => el("text", { x: at[0], y: at[1], "text-anchor": anchor }, text);
  return el("div", { class: "chart" }, el("svg", { class: "plot", viewBox: "0 0 600 230", role: "img", "aria-label": "Score against the cost of a case" },
    el("path", { d: `M${left} ${top}V${bottom}H${right}` }),
    label(number(high), [left - 8, top + 4], "end"), label(number(low), [left - 8, bottom + 4], "end"), label("score", [left - 8, 109], "end"),
    label("$0", [left, 208], "middle"), dearest > 0 && label(dollars(dearest), [right, 208], "middle"), label("cost of a case", [258, 224], "middle"),
    names.map((name, n) => el("g", {}, el("circle", { cx: x(costs[name]), cy: y(scores[name]), r: 6 }),
      label(name, [x(costs[name]) + 10, y(scores[name]) + 4 + 14 * names.slice(0, n).filter((other) => Math.abs(y(scores[other]) - y(scores[name])) < 12).length], "start")))));
}

const summary = ({ report, done, per_case: costs }) => [
  el("header", {}, el("h2", {}, runLink(report.id, `${report.kind} ${report.id}`)), el("span", { class: `state ${STATES[report.verdict]}` }, report.verdict)),
  el("div", { class: "chart" }, el("dl", { class: "figures" },
    figure("Cases", `${count(done)} of ${count(report.total)}`),
    Object.entries(report.scores).map(([name, score]) => figure(`Score, ${name}`, number(score))),
    report.changed !== null && [figure("Decisions that differ", share(report.changed)), figure("Under the old", share(report.noise ?? 0))],
    report.interval && [figure("Difference", number(report.difference)), figure("95% interval", report.interval.map(number).join(" to "))],
    Object.entries(report.dollars).map(([name, cost]) => figure(`Cost, ${name}`, dollars(cost))))),
  Object.keys(report.scores).length > 0 && plot(report.scores, costs),
];

const text = (shown) => shown && (shown.private ? el("p", { class: "withheld" }, "Private, so not shown.") : el("pre", {}, shown.text));

function sides({ case: { index, source, runs, scores, errors, changed }, input, results, decision }, names) {
  const side = (name) => runs[name] && el("div", {},
    el("h3", {}, runLink(runs[name], name), name in scores && ` · score ${number(scores[name])}`),
    errors[name] ? el("div", { class: "notice failed" }, errors[name] === "LeftRecord" ? "It needed an effect or an answer that is not recorded." : errors[name])
      : text(results[name]) ?? el("p", { class: "withheld" }, "Its run is gone."));
  return el("section", { class: "card-plain case" },
    el("header", {}, el("h2", {}, source ? runLink(source, `Run ${source}`) : `Row ${index + 1}`), changed !== null && el("small", {}, `${share(changed)} of its decisions differ`)),
    input && el("div", { class: "sides" }, el("div", {}, el("h3", {}, "Inputs"), text(input))),
    decision && el("div", { class: "sides" }, ["The first decision that differs, as recorded", "And now"].map((title, n) => el("div", {}, el("h3", {}, title), text(decision[n])))),
    el("div", { class: "sides" }, names.map(side)));
}

const refresh = watch(async () => {
  const { id = "", page = 0 } = place(), found = await get(".json", { id, page });
  draw(byId("summary"), [id, found.experiments, found.status, found.report], () => (found.experiments ? list(found.experiments) : found.report ? summary(found)
    : el("header", {}, el("h2", {}, runLink(id, `Run ${id}`), " has no report yet"), badge(found.status))));
  draw(byId("cases"), found.cases ?? [], (cases) => cases.map((each) => sides(each, Object.keys(found.report.dollars))));
  draw(byId("pager"), found.pager ?? null, (at) => at && pager(at, (next) => change({ page: next })));
  return found.report ? 60000 : 3000;
});
addEventListener("hashchange", refresh);
