// The things in a conversation. Text enters the page as text nodes, but for the HTML that the server made of Markdown.
import { request } from "./api.js";

const PICTURE = /^image\/(png|jpeg|gif|webp|avif)$/; // not SVG, which can hold a script
const SEEN_FOR = 700; // milliseconds for which an approval's buttons must have been in view

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export const button = (label, onclick, className = "") => el("button", { type: "button", className, onclick }, label);
export const words = (name) => name.replace(/[_-]+/g, " ").trim();

export const bubble = (kind, ...children) => el("div", {
  className: kind, dir: "auto", role: "article", ariaLabel: kind.startsWith("mine") ? "You" : "Assistant",
}, children);

// A character that shows as nothing, or turns the text around, could hide what is being approved.
const spelt = (text) => text.replace(/[^\P{C}\n]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

export function data(value, text = String) {
  if (value === null) return "none";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "object") return text(String(value));
  if (Array.isArray(value)) return value.length ? el("ul", {}, value.map((item) => el("li", {}, data(item, text)))) : "none";
  return el("dl", {}, Object.entries(value).map(([name, item]) => [el("dt", {}, text(words(name))), el("dd", {}, data(item, text))]));
}

// A result with its files left out, as they have cards of their own. Undefined if nothing else is in it.
export function withoutFiles(value) {
  if (value === null || typeof value !== "object") return value;
  if ("artifact" in value && ("mime" in value || value.withheld)) return undefined;
  const kept = Object.entries(value).map(([name, item]) => [name, withoutFiles(item)]).filter(([, item]) => item !== undefined);
  if (!kept.length && Object.keys(value).length) return undefined;
  return Array.isArray(value) ? kept.map(([, item]) => item) : Object.fromEntries(kept);
}

const size = (bytes) => (bytes < 1e3 ? `${bytes} B` : bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`);

export function fileCard(run, { artifact, name, mime, size: bytes }, report) {
  const isPicture = PICTURE.test(mime), label = name ?? `file.${mime.match(/\/([a-z0-9]+)$/)?.[1].replace("plain", "txt") ?? "bin"}`;
  let address;
  async function load() {
    if (address) return address;
    const content = await (await request(`/artifacts/${encodeURIComponent(artifact)}?run=${run}`)).blob();
    // With its own type, a page among the files would run as this site's if someone opened the address.
    return (address = URL.createObjectURL(new Blob([content], { type: isPicture ? mime : "application/octet-stream" })));
  }
  const save = () => load().then((href) => el("a", { href, download: label }).click(), report);
  const card = button([label, " ", el("small", {}, size(bytes))], save, "file");
  card.ariaLabel = `Download ${label}`;
  if (isPicture) {
    const picture = el("img", { alt: "" });
    card.prepend(picture);
    whenInView(card, (seen) => seen && !picture.src && load().then((src) => (picture.src = src), () => {}));
  }
  return card;
}

function whenInView(node, tell) {
  new IntersectionObserver((entries) => tell(entries.at(-1).isIntersecting), { threshold: 0.5 }).observe(node);
}

// The card keeps its size once decided, so that no other button moves under a finger. And a button works only
// when it has been in view for a moment, so that the second half of a double tap decides nothing.
export function approvalCard({ tool, arguments: given }, decide) {
  let timer;
  const press = (approve) => async (event) => {
    if (event.detail > 1 || event.target.ariaDisabled === "true") return;
    document.querySelectorAll(".choices").forEach((each) => each.dispatchEvent(new Event("moved")));
    await decide(approve);
  };
  const buttons = [button("Approve", press(true), "primary"), button("Reject", press(false))];
  const choices = el("div", { className: "choices", tabIndex: -1 }, buttons);
  const arm = (armed) => buttons.forEach((each) => (each.ariaDisabled = String(!armed)));
  let inView = false;
  function wait() {
    arm(false);
    clearTimeout(timer);
    if (inView) timer = setTimeout(() => arm(true), SEEN_FOR);
  }
  wait();
  whenInView(choices, (seen) => ((inView = seen), wait()));
  choices.addEventListener("moved", wait);
  const card = bubble("theirs approval", el("p", {}, "Do you approve this? ", el("strong", {}, words(tool))), data(given, spelt), choices);
  card.settle = (outcome) => {
    if (choices.contains(document.activeElement)) choices.focus({ preventScroll: true });
    choices.replaceChildren(outcome);
  };
  return card;
}

export function thumbs(run, report) {
  const pair = [["Helpful", "👍", true], ["Not helpful", "👎", false]].map(([ariaLabel, sign, helpful]) => {
    const chosen = Object.assign(button(sign, () => request("/scores", { run, helpful })
      .then(() => pair.forEach((each) => (each.ariaPressed = String(each === chosen))), report)), { ariaLabel, ariaPressed: "false" });
    return chosen;
  });
  return pair;
}
