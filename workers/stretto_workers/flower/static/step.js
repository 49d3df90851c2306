// The panel with one step, or with the run's own inputs and result.
import {
  address, badge, banner, base, button, byId, change, chip, count, dollars, draw, duration, el, figure, moment, numbers, pager, post, readOnly,
  runAddress, stepName, tokens,
} from "./common.js";
import { drawTranscript } from "./transcript.js";

const parts = Object.fromEntries(["head", "inner", "output", "workspace", "item", "input", "transcript", "models", "events"].map((name) =>
  [name, byId("step").appendChild(el("div", { class: "part", "data-part": name }))]));
const flower = base.replace(/\/runs\/[^/]*$/, "");
const withheld = () => el("p", { class: "withheld" }, "Private, so not shown.");
const bytes = (size) => (size < 1e3 ? `${size} B` : size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`);

function artifact(card, src) {
  if (card.private) return withheld();
  return el("figure", {},
    card.medium === "image" && el("img", { src, alt: card.name }),
    card.medium === "audio" && el("audio", { src, controls: true, preload: "metadata" }),
    el("figcaption", {}, el("a", { href: src, download: "" }, card.name), ` ${card.mime}, ${bytes(card.size)}`));
}

// Only the start of a step's input is stored.
function cut({ omitted, partial }, path, part, sources) {
  return el("small", { class: "cut" }, `Cut here, with ${count(omitted)} more characters. `,
    partial ? sources : el("a", { href: address("/text", { path, part }) }, "Download the whole"));
}

function madeFrom(path, { transcript, parents = [], item }, go) {
  const links = [...parents.map((parent) => button("link", () => go(parent), stepName(parent))), button("link", () => go(""), "the run's inputs")];
  return [transcript?.total > 0 && "The transcript has all that a model was sent. ", "Its sources: ", item && "the item above, ",
    links.map((link, n) => [n > 0 && ", ", link])];
}

function value(title, path, part, shown, sources) {
  return shown && [
    el("h3", {}, title),
    shown.private ? withheld() : [
      shown.artifacts.map((card, index) => artifact(card, address("/file", { path, part, index }))),
      (shown.text || !shown.artifacts.length) && el("pre", { class: shown.data && "data" }, shown.text),
      shown.omitted > 0 && cut(shown, path, part, sources),
    ],
  ];
}

// The step runs again in a new run. The rest comes from this one's record, and a new effect asks first.
const fork = (at) => post(address("/fork"), { at }).then(({ id }) => location.assign(runAddress(id)), (error) => banner("refusal", error.message));

function head([path, record, message, visits, scope], go) {
  if (!record) return el("header", {}, el("h2", {}, "The whole run"), el("small", {}, "Choose a step to see its own"));
  const link = (route, id, label) => el("a", { href: `${flower}/${route}/${encodeURIComponent(id)}` }, label);
  return [
    el("header", {}, el("h2", {}, stepName(path)), badge(record.state),
      !readOnly && record.ended && button("chip", () => fork(path), "Fork from here"),
      el("button", { type: "button", class: "btn-close", "aria-label": "Close", onclick: () => go("", scope) })),
    visits.length > 1 && el("nav", { class: "chips", "aria-label": "Visits" },
      visits.map((visit, n) => chip(visit === path ? "" : "visit", "", () => go(visit), `visit ${n + 1}`))),
    el("dl", { class: "figures" },
      figure("Attempts", record.reused ? "reused" : record.attempts),
      figure("Took", record.started && record.ended ? duration(record.ended - record.started) : "–"),
      figure("Tokens", tokens(record.usage)), figure("Cost", dollars(record.usage.dollars)),
      figure("Pool", record.pool),
      record.worker && figure("Worker", link("worker", record.worker, record.worker)),
      message && figure("Celery task", link("task", message, message.slice(0, 8)))),
    record.error && el("div", { class: `notice ${record.state}` }, record.error),
    record.state === "lapsed" && el("div", { class: "notice failed" }, "Its worker died or froze, and no other has taken it back yet."),
    record.traceback && el("pre", { class: "data traceback" }, record.traceback),
  ];
}

function inside([path, inner], go) {
  if (!inner?.total) return null;
  function name(scope, tool) {
    const own = stepName(scope).slice(stepName(path).length + 1, -1);
    return tool ? `${tool} (${own})` : own || "Open its graph";
  }
  return [
    el("h3", {}, "Inside"),
    el("div", { class: inner.total > 60 ? "cells dense" : "cells" }, inner.rows.map(({ scope, path: step, state, tool }) =>
      el("button", { type: "button", class: state, title: `${scope} ${state}`, onclick: () => go(step, scope) }, name(scope, tool)))),
    el("div", { class: "pager" }, pager(inner, (page) => change({ inner: page }))),
  ];
}

const workspace = ([path, { files, total }]) => total > 0 && [
  el("h3", {}, "Workspace"),
  el("table", { class: "table" }, el("tbody", {}, files.map(({ path: file, size }) => el("tr", {},
    el("td", { class: "wraps w-100" }, el("a", { href: address("/file", { path, file }), download: "" }, file)), numbers(bytes(size)))))),
  total > files.length && el("small", {}, `And ${count(total - files.length)} more, which run.workspace() lists.`),
];

function usage([models, nested]) {
  const rows = Object.entries(models).map(([alias, used]) => el("tr", {}, el("td", {}, alias),
    numbers(count(used.calls), count(used.input_tokens), count(used.output_tokens), dollars(used.dollars))));
  const titles = ["Calls", "Tokens in", "Out", "Cost"].map((title) => el("th", { class: "number" }, title));
  return rows.length > 0 && el("table", { class: "table" },
    el("thead", {}, el("tr", {}, el("th", {}, nested ? "Model, inner steps too" : "Model"), titles)), el("tbody", {}, rows));
}

function history(events, created) {
  const ORDER = ["tool", "from", "to", "before", "after"];
  const rank = ([name]) => (ORDER.includes(name) ? ORDER.indexOf(name) : ORDER.length);
  const telling = ([name, said]) => said !== false && !(name === "attempt" && said === 1);
  const line = ({ type, time, data: { id, step, call, secret, fatal, private: hidden, ...data } }) => el("li", {},
    el("time", {}, `+${duration(time - created)}`),
    el("div", {}, el("strong", {}, type === "task_recovered" ? "its worker died or froze" : type.replace(/^task_/, "").replaceAll("_", " ")), hidden && el("em", {}, " private"),
      Object.entries(data).filter(telling).sort((a, b) => rank(a) - rank(b)).map(([name, said]) =>
        el("span", {}, el("small", {}, ` ${name} `), name === "until" ? moment(said) : String(said)))));
  return events?.length > 0 && [el("h3", {}, "History"), el("ol", { class: "history" }, events.map(line))];
}

export function drawStep(path, step, created, go) {
  if (byId("aside").dataset.step !== path) byId("aside").scrollTop = 0;
  byId("aside").dataset.step = path;
  draw(parts.head, [path, step.record, step.message, step.visits, step.scope], (data) => head(data, go));
  draw(parts.inner, [path, step.inner], (data) => inside(data, go));
  draw(parts.output, [path, step.output], () => value(path ? "Output" : "Result", path, "output", step.output));
  draw(parts.workspace, [path, step.workspace], workspace);
  draw(parts.item, [path, step.item], () => value("Item", path, "item", step.item));
  draw(parts.input, [path, step.input, step.transcript?.total > 0], () =>
    value(path ? "Input" : "Inputs", path, "input", step.input, madeFrom(path, step, go)));
  drawTranscript(parts.transcript, path, step.transcript, step.record, (calls) => change({ calls }));
  draw(parts.models, [step.models, step.inner?.total > 0], usage);
  draw(parts.events, [step.events], () => history(step.events, created));
}
