// Building the page, formats, and talking to the server. Text enters the page only as text nodes.

const page = document.getElementById("page");
export const base = page.dataset.base;
export const readOnly = "readOnly" in page.dataset;
export const byId = (id) => document.getElementById(id);

const SVG = new Set(["svg", "g", "path", "rect", "circle", "text", "title", "marker", "defs", "foreignObject"]);
const present = (children) => children.flat(4).filter((child) => child || child === 0);

export function el(tag, attributes = {}, ...children) {
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const drawn = new WeakMap();
const identity = (control) => control.dataset.step ?? control.textContent;

// Only when the data changed, so that a selection and playing audio are left alone, and never in mid-click.
export function draw(node, data, build) {
  const key = JSON.stringify(data);
  if (drawn.get(node) === key || node.matches(":active")) return false;
  const focused = node.contains(document.activeElement) && identity(document.activeElement);
  drawn.set(node, key);
  node.replaceChildren(...present([build(data)]));
  if (focused) [...node.querySelectorAll("a, button, [tabindex]")].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
  return true;
}

export const count = (n) => n.toLocaleString("en");
export const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;
export const tokens = (usage) => (usage.calls ? count(usage.input_tokens + usage.output_tokens) : "–");
// The ledger counts in billionths, and a cheap call keeps three figures of them.
const smallSum = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const dollars = (n) => (!n ? "–" : `$${n < 0.01 ? smallSum.format(n) : n.toFixed(n < 1 ? 4 : 2)}`);
export const lostCalls = (n) => n > 0 &&
  `${plural(n, "model call")} gave no whole reply, as after a cancel or a worker's death. The provider may bill such a call, ` +
  "so it counts with what it had written, or with the most that it could have cost where that is not known.";
export const percent = (share) => `${share * 100}%`;
export const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
// A function's scopes have digests for names, so each is shown as the call that opened it.
export const callNames = new Map();
const withCalls = (path) => path.replace(/[^/]+\//g, (part, at) => {
  const name = callNames.get(path.slice(0, at + part.length));
  return name ? `${name}/` : part;
});
export const stepName = (path) =>
  withCalls(path).replace(/\/\/(\d+)/g, " (visit $1)").replace(/\/call-(\d+)-(\d+)-[0-9a-f]{8}(\/function$)?/g, "/call $1.$2");

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

export const took = (started, ended, now) => (started ? duration(Math.max(0, (ended ?? now) - started)) : "–");
export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const badge = (state) => el("span", { class: `state ${state}` }, state);
export const button = (kind, onclick, ...label) => el("button", { type: "button", class: kind, onclick }, label);
export const figure = (name, value) => el("div", {}, el("dt", {}, name), el("dd", {}, value));
export const numbers = (...values) => values.map((value) => el("td", { class: "number" }, value));
export const emptyRow = (text) => el("tr", {}, el("td", { class: "empty", colspan: 7 }, text));

export const chip = (state, chosen, onclick, ...label) =>
  el("button", { type: "button", class: `chip ${state}`, "aria-pressed": String(state === chosen), onclick }, label);

export function pager({ first, size, total }, turn) {
  const number = first / size;
  return total > size && [
    el("span", {}, `${count(first + 1)}–${count(Math.min(total, first + size))} of ${count(total)}`),
    number > 0 && button("chip", () => turn(number - 1), "Previous"),
    first + size < total && button("chip", () => turn(number + 1), "Next"),
  ];
}

// Whole, and without the user:password@ that the page's own address may hold, which fetch refuses.
export const address = (route, query = {}) => `${location.origin}${base}${route}?${new URLSearchParams(query)}`;

export const runAddress = (run, step, action) => `${location.origin}${page.dataset.runs}/${run}${action ? `/${action}` : ""}` +
  (step ? `#${new URLSearchParams({ scope: scopeOf(step), step })}` : "");
export const scopeOf = (path) => path.replace(/\/\/\d+$/, "").replace(/[^/]*$/, "");

// A run's tenant and tags, each a link to the runs that share it.
export function labels({ tenant, tags }) {
  const link = (filter, label) => el("a", { class: "label", href: `${page.dataset.runs}#${new URLSearchParams(filter)}` }, label);
  return [tenant && link({ tenant }, tenant), Object.entries(tags).map((tag) => link({ search: tag.join("=") }, tag.join("=")))];
}

// What a page shows is in its address, after the #.
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function change(wanted, how = "pushState") {
  const kept = new URLSearchParams(Object.entries({ ...place(), ...wanted }).filter(([, value]) => value));
  history[how](null, "", location.origin + location.pathname + (kept.size ? `#${kept}` : ""));
  dispatchEvent(new Event("hashchange"));
}

// Keeps the filters' fields and the address alike. Typing also applies `reset`.
export function bindFilters(refresh, reset = {}) {
  const fields = [...document.querySelectorAll("[data-filter]")];
  const fill = () => fields.forEach((field) => (field.value = place()[field.dataset.filter] ?? ""));
  for (const field of fields) field.addEventListener("input", () => change({ ...reset, [field.dataset.filter]: field.value }, "replaceState"));
  addEventListener("hashchange", fill);
  addEventListener("hashchange", refresh);
  fill();
}

async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw Object.assign(new Error("Flower does not answer."), { unreachable: true });
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error ?? `Flower answered ${response.status}. Reload the page.`), { status: response.status });
}

export const get = (route, query) => request(address(route, query));
export const post = (url, order = {}) =>
  request(url, { method: "POST", headers: { "X-XSRFToken": page.dataset.token }, body: JSON.stringify(order) });
export const banner = (id, text) => Object.assign(byId(id), { textContent: text, hidden: !text });

// A browser gives up restoring the scroll position before the page has its data.
const scrollKey = () => `scroll:${location.href}`;
let returning = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
addEventListener("pagehide", () => (sessionStorage[scrollKey()] = scrollY));

function restoreScroll() {
  if (returning && scrollKey() in sessionStorage) scrollTo({ top: Number(sessionStorage[scrollKey()]), behavior: "instant" });
  returning = false;
}

// Calls `refresh` for ever, one call at a time. It gives the milliseconds to wait. The result calls it now.
export function watch(refresh) {
  let timer, busy, again;
  async function round() {
    clearTimeout(timer);
    again = busy;
    if (busy) return;
    busy = true;
    const started = performance.now();
    let pause = 2000, trouble = "";
    try {
      pause = await refresh();
      restoreScroll();
    } catch (error) {
      trouble = error.message + (error.unreachable ? " This page keeps trying." : "");
    }
    banner("trouble", trouble);
    busy = false;
    // A run that is slow to read is read less often.
    if (again) round();
    else if (!document.hidden) timer = setTimeout(round, Math.max(pause, 3 * (performance.now() - started)));
  }
  document.addEventListener("visibilitychange", () => document.hidden || round());
  round();
  return round;
}
