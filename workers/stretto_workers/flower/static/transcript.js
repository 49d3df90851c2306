// A step's model calls and tool calls.
import { address, count, dollars, draw, duration, el, pager, place } from "./common.js";

const TITLES = { tool_call: "Tool", model_call: "Model", compaction: "Compaction by" };
const CODE = /arguments|result|traceback|calls$/;

function entry([call, live]) {
  const facts = [
    call.model !== call.name && call.model,
    call.input_tokens + call.output_tokens > 0 && `${count(call.input_tokens)} tokens in, ${count(call.output_tokens)} out`,
    call.dollars > 0 && dollars(call.dollars),
    call.seconds == null ? (live ? "under way" : "unfinished") : duration(call.seconds),
    call.attempt > 1 && `attempt ${call.attempt}`,
  ];
  return el("div", { class: `call ${call.failed ? "failed" : call.type}` },
    el("p", {}, el("strong", {}, `${TITLES[call.type]} ${call.name}`),
      el("small", {}, facts.filter(Boolean).join(" · "))),
    call.private && el("p", { class: "withheld" }, call.failed ? "It failed. Private, so not shown." : "Private, so not shown."),
    call.parts.map(({ label, text, omitted }) => [
      el("h4", {}, label), el("pre", { class: CODE.test(label) && "data" }, text),
      omitted > 0 && el("small", {}, `Cut here. The download has ${count(omitted)} more characters.`),
    ]));
}

// Each call is drawn by itself, so that a new one leaves alone the one that is being read.
export function drawTranscript(holder, path, transcript, record, turn) {
  draw(holder, [path, transcript?.total > 0], ([, any]) => any && [
    el("h3", {}, "Transcript ", el("a", { href: address("/text", { path, part: "transcript" }) }, "Download")),
    el("div", { class: "calls" }), el("div", { class: "pager" }),
  ]);
  const calls = holder.querySelector(".calls");
  if (!calls || !transcript?.total) return;
  while (calls.children.length > transcript.rows.length) calls.lastChild.remove();
  transcript.rows.forEach((call, n) => draw(calls.children[n] ?? calls.appendChild(el("div")),
    [call, record.state === "running" && call.attempt === record.attempts], entry));
  const wanted = calls.children[place().call - 1 - transcript.first];
  if (wanted && holder.dataset.call !== place().call) holder.closest("aside").scrollTop += wanted.getBoundingClientRect().top - holder.closest("aside").getBoundingClientRect().top;
  holder.dataset.call = wanted ? place().call : "";
  draw(holder.lastChild, [transcript.first, transcript.total], () => pager(transcript, turn));
}
