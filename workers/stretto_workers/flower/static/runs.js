// The list of runs. Its filters and its page are in the address, so that a view can be linked to.
import {
  badge, bindFilters, button, byId, change, chip, count, dollars, draw, duration, el, emptyRow, get, labels, moment, numbers, place,
  plural, runAddress, tokens, took, watch,
} from "./common.js";

const STATUSES = ["", "running", "queued", "waiting", "sleeping", "succeeded", "failed", "cancelled"];

function poolCard(pool) {
  const state = pool.lapsed ? "failed" : pool.backlog ? (pool.workers ? "waiting" : "failed") : pool.workers ? "succeeded" : "pending";
  return el("div", { class: `card-plain pool ${state}` },
    el("strong", {}, el("i", { class: "dot" }), pool.name),
    el("span", {}, pool.workers ? `${plural(pool.workers, "worker")} · ${plural(pool.slots, "slot")}` : "No worker"),
    el("span", {}, pool.backlog ? `${plural(pool.backlog, "step")} queued · ${duration(pool.oldest_wait)}` : "Nothing queued"),
    pool.lapsed > 0 && el("span", {}, plural(pool.lapsed, "lapsed lease")));
}

function row(run) {
  return el("tr", {},
    el("td", { class: "wraps" }, el("a", { href: runAddress(run.id) }, run.name), labels(run)),
    el("td", {}, badge(run.status)),
    el("td", { class: "run-id" }, run.id),
    el("td", { class: "text-nowrap" }, moment(run.created)),
    numbers(run.took, tokens(run.usage), dollars(run.usage.dollars)));
}

const total = ([status, n]) =>
  el("div", { class: status }, el("dt", {}, status), el("dd", {}, count(n)));

const refresh = watch(async () => {
  // `after` holds the last run of each newer page, which is the way back.
  const filter = place(), trail = filter.after?.split(",") ?? [];
  const { runs, next, count: found, totals, pools, pauses, now } = await get(".json", { ...filter, after: trail.at(-1) ?? "" });
  const filtered = Object.keys(filter).length > 0;
  draw(byId("totals"), totals, () => Object.entries(totals).map(total));
  draw(byId("notices"), pauses, () => pauses.map((pause) => el("div", { class: "notice waiting" }, pause)));
  draw(byId("pools"), pools, () => (pools.length ? pools.map(poolCard) : el("p", { class: "empty" }, "No worker is running.")));
  draw(byId("statuses"), filter.status ?? "", (chosen) =>
    STATUSES.map((status) => chip(status, chosen, () => change({ status, after: "" }), status || "all")));
  const rows = runs.map((run) => ({ ...run, took: took(run.created, run.ended, now) }));
  draw(byId("list"), [rows, filtered], () =>
    rows.length ? rows.map(row) : emptyRow(filtered ? "No run matches." : "No runs yet. Start one with: stretto run FILE"));
  draw(byId("pager"), [trail, next, found], () => [
    el("span", {}, `${found.exact ? "" : "At least "}${plural(found.runs, "run")}`),
    trail.length > 1 && button("chip", () => change({ after: "" }), "Newest"),
    trail.length > 0 && button("chip", () => change({ after: trail.slice(0, -1).join() }), "Newer"),
    next && button("chip", () => change({ after: [...trail, next].join() }), "Older"),
  ]);
  return 2000;
});
bindFilters(refresh, { after: "" });
