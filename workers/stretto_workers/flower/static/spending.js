// Spending: a bar for each day, split by model or by tenant.
import { bindFilters, byId, change, chip, count, dollars, draw, el, emptyRow, get, lostCalls, numbers, percent, place, watch } from "./common.js";

const COLOURS = ["#3b7dd8", "#d18400", "#3a9d5d", "#c8508f", "#8b6bb8", "#2aa5a5", "#8f998b"];
const sum = (rows, field = "dollars") => rows.reduce((total, row) => total + row.usage[field], 0);
const dearestFirst = (rows, by) => [...Map.groupBy(rows, by)].sort(([, a], [, b]) => sum(b) - sum(a));

function chart([days, rows, by]) {
  if (!sum(rows)) return el("p", { class: "empty" }, "No cost to show. A model with no known price costs nothing here.");
  const groups = dearestFirst(rows, (row) => row[by]), last = COLOURS.length - 1;
  if (groups.length > COLOURS.length) groups.push(["all others", groups.splice(last).flatMap(([, some]) => some)]);
  const on = (day, some) => sum(some.filter((row) => row.day === day));
  const most = Math.max(...days.map((day) => on(day, rows)));
  const column = (day) => el("div", {}, groups.map(([name, some], n) => on(day, some) > 0 && el("i", {
    title: `${day}, ${name}: ${dollars(on(day, some))}`, style: { height: percent(on(day, some) / most), background: COLOURS[n] },
  })));
  return [
    el("small", {}, `${dollars(most)} a day`),
    el("div", { class: "days", role: "img", "aria-label": `Cost by day and ${by}` }, days.map(column)),
    el("div", { class: "axis" }, [days[0], days.at(-1)].map((day) => el("small", {}, day))),
    el("div", { class: "keys" }, groups.map(([name, some], n) =>
      el("span", {}, el("i", { class: "dot", style: { background: COLOURS[n] } }), `${name} ${dollars(sum(some))}`))),
  ];
}

const row = (some, tenant, model) => el("tr", {}, el("td", {}, tenant), el("td", {}, model),
  numbers(count(sum(some, "calls")), count(sum(some, "input_tokens") + sum(some, "output_tokens")), dollars(sum(some))));

// A whole name means that one alone, so that "acme" leaves out "acme-eu".
function matching(rows, field, text) {
  const exact = rows.some((each) => each[field] === text);
  return (each) => (exact ? each[field] === text : each[field].includes(text));
}

let spent;
function show() {
  if (!spent) return;
  const { by = "model", tenant = "", model = "" } = place();
  const all = spent.rows.map((each) => ({ ...each, tenant: each.tenant || "(no tenant)" }));
  const rows = all.filter(matching(all, "tenant", tenant)).filter(matching(all, "model", model));
  draw(byId("groups"), by, () => ["model", "tenant"].map((name) => chip(name, by, () => change({ by: name }), `by ${name}`)));
  draw(byId("chart"), [spent.days, rows, by], chart);
  draw(byId("list"), rows, () => !rows.length ? emptyRow("No calls.")
    : dearestFirst(rows, (each) => `${each.tenant}\n${each.model}`).map(([, some]) => row(some, some[0].tenant, some[0].model)));
  draw(byId("total"), rows, () => rows.length > 0 && row(rows, "Total", ""));
  draw(byId("lost"), rows.reduce((total, each) => total + each.lost, 0), (lost) => lost > 0 && el("p", { class: "notice" }, lostCalls(lost)));
}

watch(async () => {
  spent = await get(".json");
  show();
  return 15000;
});
bindFilters(show);
