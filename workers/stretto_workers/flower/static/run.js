// One run's page. The scope and the step that it shows are in the address.
import { drawQuestions } from "./chat.js";
import {
  address, badge, banner, bindFilters, button, byId, callNames, change, chip, count, dollars, draw, duration, el, emptyRow, figure, get,
  labels, lostCalls, moment, numbers, pager, percent, place, plural, post, readOnly, runAddress, scopeOf, stepName, tokens, took, watch,
} from "./common.js";
import { drawGraph } from "./graph.js";
import { drawStep } from "./step.js";
import { drawTimeline } from "./timeline.js";

const STATES = ["succeeded", "running", "lapsed", "waiting", "sleeping", "failed", "cancelled", "skipped", "pending"];
let fetched, details, status;
let stands = () => false; // whether the cause of the last refusal is still there, given that Flower answers

const go = (step, scope = scopeOf(step)) => change({ scope, step, inner: "", calls: "", call: "" });
const stepLink = (path) => button("link", () => go(path), stepName(path));
const meter = (counts, total) =>
  el("div", { class: "meter" }, STATES.map((state) => el("i", { class: state, style: { width: percent((counts[state] ?? 0) / total) } })));

async function act(action, order) {
  try {
    await post(address(`/${action}`), order);
    banner("refusal", "");
  } catch (error) {
    if (error.message.includes("force=True") && confirm(`${error.message}\n\nGo on all the same?`)) return act(action, { ...order, force: true });
    const then = status;
    stands = () => !error.unreachable && error.status !== 503 && status === then;
    banner("refusal", `Not sent: ${action}. ${error.message}`);
  }
  refresh();
}

function actions([state, budget, timeout]) {
  if (readOnly || state === "succeeded") return null;
  if (state !== "failed" && state !== "cancelled") {
    return button("btn btn-outline-danger", () => confirm("Cancel this run?") && act("cancel"), "Cancel");
  }
  const caps = Object.entries(budget ?? {}).filter(([, cap]) => cap != null);
  function onsubmit(event) {
    event.preventDefault();
    const { timeout: seconds, ...given } = Object.fromEntries([...new FormData(event.target)].map(([name, n]) => [name, Number(n)]));
    act("resume", { timeout: seconds, budget: caps.length ? given : null });
  }
  const field = (name, value) =>
    el("input", { class: "form-control", type: "number", name, value, min: 0, required: true, step: name === "tokens" ? 1 : "any" });
  return el("form", { onsubmit },
    caps.map(([name, cap]) => el("label", {}, `Budget, ${name}`, field(name, cap))),
    timeout && el("label", {}, "Timeout, seconds", field("timeout", timeout)),
    el("button", { class: "btn btn-primary" }, "Resume"));
}

const runLink = (id) => el("a", { href: runAddress(id) }, `run ${id}`);
const linked = (text) => text.split(/\b([0-9a-f]{16})\b/).map((part, n) => (n % 2 ? el("a", { href: runAddress(part) }, part) : part));
const LINES = { chat: "waits for its turn in the conversation", cache: "waits for an identical step", lock: "waits for its lock" };

function wait({ path, kind, signal, until, line, runs = [] }) {
  const what = {
    time: "sleeps",
    signal: signal ? `waits for the signal "${signal}"` : "waits for a signal",
    run: "waits for the end of",
    line: `${LINES[line] ?? "waits for a place"}${runs.length ? ", behind" : ""}`,
  }[kind];
  return el("div", { class: "notice sleeping" }, stepLink(path), ` ${what}`, runs.map((id) => [" ", runLink(id)]), until && ` until ${moment(until)}`, ".");
}

const decision = ({ kind, by, time }) =>
  el("div", { class: "notice" }, `${kind === "cancel" ? "Cancelled" : "Resumed"}${by ? ` by ${by}` : ""} on ${moment(time)}.`);

function notices([{ error, blockers, waits, decisions, lost, open_calls: open, unread }, lapsed]) {
  return [
    error && el("div", { class: "notice failed" },
      error.step && stepLink(error.step), ` ${error.message ?? `${error.kind}. The error is private.`}`),
    lapsed && el("div", { class: "notice failed" },
      `The lease has lapsed for ${plural(lapsed, "step")}, because a worker died or froze. Any live worker takes such steps back.`),
    blockers.map((message) => el("div", { class: "notice waiting" }, message.split("`").map((part, n) => (n % 2 ? el("code", {}, part) : linked(part))))),
    waits.map(wait),
    decisions.map(decision),
    unread.map((name) => el("div", { class: "notice waiting" }, `The signal "${name}" came, and no step read it.`)),
    open && el("div", { class: "notice waiting" }, "A model call is still open, and its cost will be added."),
    lost > 0 && el("div", { class: "notice" }, lostCalls(lost)),
  ];
}

function mapProgress({ path, progress: { total, succeeded, failed, seconds_left: left, dollars: cost, projected_dollars: projected } }) {
  const facts = [
    `${count(succeeded + failed)} of ${plural(total, "item")} done`, failed && `${count(failed)} failed`, left && `${duration(left)} left`,
    cost && dollars(cost) + (projected && succeeded + failed < total ? ` of about ${dollars(projected)}` : ""),
  ];
  return el("div", { class: "legend" }, stepLink(path), meter({ succeeded, failed }, total), facts.filter(Boolean).join(", "));
}

const causes = (found) => found.length > 0 && [
  el("header", {}, el("h2", {}, "Failures, by cause")),
  el("table", { class: "table" }, el("tbody", {}, found.map(({ steps, path, message }) =>
    el("tr", {}, numbers(`${count(steps)} ×`), el("td", { class: "wraps w-100" }, stepLink(path), ` ${message}`))))),
];

function drawSummary(run, now, chosen, calls) {
  const states = STATES.filter((state) => run.counts[state] || state === chosen);
  const total = Object.values(run.counts).reduce((sum, n) => sum + n, run.unopened);
  document.title = `${run.name} · ${run.status} · Flower`;
  draw(byId("title"), [run.name, run.status], () => [run.name, badge(run.status)]);
  draw(byId("figures"), [took(run.created, run.ended, now), run.usage], ([time, usage]) => [
    figure("Started", moment(run.created)), figure("Took", time), figure("Model calls", count(usage.calls)),
    figure("Tokens", tokens(usage)), figure("Cost", dollars(usage.dollars)),
  ]);
  draw(byId("actions"), [run.status, run.budget, run.timeout], actions);
  draw(byId("labels"), [run.tenant, run.tags], () => [labels(run), run.lock && el("span", { class: "label" }, `lock ${run.lock}`),
    run.parent && el("a", { class: "label", href: runAddress(run.parent) }, `started by run ${run.parent}`)]);
  const { error, blockers, waits, decisions, lost, open_calls, unread } = run;
  draw(byId("notices"), [{ error, blockers, waits, decisions, lost, open_calls, unread }, run.counts.lapsed ?? null], notices);
  draw(byId("causes"), run.causes, causes);
  draw(byId("progress"), [run.counts, total, calls?.done, calls?.total], ([counts]) => calls?.total ? `${plural(calls.done, "call")} done` : [
    `${count((counts.succeeded ?? 0) + (counts.skipped ?? 0))} of ${count(total)} steps done`,
    meter(counts, total),
  ]);
  draw(byId("states"), [run.counts, chosen], () => ["", ...states].map((state) =>
    chip(state, chosen, () => change({ state, page: "" }), state ? `${state} ${count(run.counts[state] ?? 0)}` : "all")));
}

function drawCalls(calls, now, created) {
  byId("made").hidden = !calls?.total;
  if (!calls?.total) return;
  const rows = calls.rows.map((call) => ({ ...call, took: took(call.started, call.ended, now) }));
  // One that ran in place has its arguments and its result in the function's transcript, whose pages are as long.
  const open = ({ number, step }) => (step ? go(step) : change({ step: calls.path, inner: "", calls: Math.floor((number - 1) / calls.size), call: number }));
  const box = byId("calls").closest("div"), atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
  draw(byId("calls"), rows, () => rows.map((call) => el("tr", {}, numbers(call.number),
    el("td", { class: "wraps w-100" }, button("link", () => open(call), call.name), call.run && [" · ", runLink(call.run)]),
    el("td", {}, badge(call.state)), numbers(`+${duration(Math.max(0, call.started - created))}`, call.took))));
  if (atEnd && !place().made) box.scrollTop = box.scrollHeight; // where the function is now
  draw(byId("calls-pager"), [calls.first, calls.total], () => pager(calls, (page) => change({ made: page + 1 })));
}

function drawTable(steps, now, chosen) {
  const rows = steps.rows.map((step) => ({ ...step, took: took(step.started, step.ended, now) }));
  const row = (step) => el("tr", { class: step.path === chosen && "chosen" },
    el("td", { class: "wraps" }, stepLink(step.path)),
    el("td", { title: step.error }, badge(step.state)),
    el("td", {}, step.pool),
    numbers(step.attempts, step.took, tokens(step.usage), dollars(step.usage.dollars)));
  draw(byId("steps"), [rows, chosen], () => (rows.length ? rows.map(row) : emptyRow("No step matches.")));
  draw(byId("pager"), [steps.first, steps.total], () => pager(steps, (page) => change({ page })));
}

const refresh = watch(async () => {
  const { scope = "", step = "", state = "", search = "", page = 0, inner = 0, calls = 0, made } = place();
  const run = await get("/state", { scope, state, search, page, ...(made && { made }) });
  for (const [name, label] of Object.entries(run.names)) callNames.set(name, label);
  status = run.summary.status;
  if (!stands()) banner("refusal", "");
  drawSummary(run.summary, run.now, state, run.calls);
  drawCalls(run.calls, run.now, run.summary.created);
  draw(byId("shown-state"), run.state, (values) => Object.entries(values).map(([name, value]) => figure(name, value)));
  drawGraph(run.graph, step, go);
  draw(byId("maps"), run.maps, (maps) => maps.map(mapProgress));
  drawTimeline(run.timeline, step, go);
  if (run.chat.cards.length) byId("chat").hidden = false;
  drawQuestions(run.chat);
  drawTable(run.steps, run.now, step);
  const wanted = JSON.stringify([run.version, step, inner, calls]);
  if (fetched !== wanted) {
    details = await get("/step", { path: step, page: inner, calls });
    fetched = wanted;
  }
  drawStep(step, details, run.summary.created, go);
  return run.summary.ended ? 3000 : 500;
});
bindFilters(refresh, { page: "" });
