// Questions and approvals, each with its answer. A card is made once and then keeps its place and its size,
// so that nothing moves under the cursor or the pointer. Nothing here sets the focus or scrolls.
import { button, byId, el, labels, moment, plural, post, readOnly, runAddress, stepName } from "./common.js";

const GONE = "Someone else has answered this, or it was withdrawn.";
const DRAFT = "draft:";
const cards = new Map();
const keyOf = ({ run, question }) => `${DRAFT}${run}:${question}`;

export const drafts = () =>
  Object.keys(sessionStorage).filter((key) => key.startsWith(DRAFT)).map((key) => JSON.parse(sessionStorage[key]));

function asked({ run, name, tenant, tags = {}, asked: time, step, text, tool, arguments: given, to, before = [] }) {
  return [
    el("small", {}, name ? [el("a", { href: runAddress(run, step) }, name), ` · ${stepName(step)} · ${moment(time)}`, labels({ tenant, tags })] : stepName(step),
      to === "visitor" && " · for the visitor"),
    before.length > 0 && el("dl", { class: "before" }, before.map(([who, said]) => [el("dt", {}, who), el("dd", {}, said)])),
    el("div", { class: "bubble" }, tool && el("p", {}, "Call ", el("strong", {}, tool), "?"),
      text == null ? el("em", {}, `A private question. Read it with: stretto status ${run}`)
        : tool ? el("dl", {}, given.map(([label, value]) => [el("dt", {}, label), el("dd", {}, value)])) : text),
  ];
}

const outcome = ({ answered, answer }) => (answered ? answer ?? "A hidden answer." : "It was not answered.");

// Gives the form, and the function that tells it the question's latest state.
function form(first) {
  const { run, question, step, hidden, tool } = first, key = keyOf(first);
  let latest = first, sending = false, sent = null, notice = "";
  const field = el(hidden ? "input" : "textarea", {
    class: "form-control", type: hidden && "password", rows: 2, autocomplete: "off",
    placeholder: tool ? "A reason, if you reject it" : "Your answer", "aria-label": `${tool ? "Reason" : "Answer"} for ${step}`,
    oninput() {
      if (field.value && !hidden) sessionStorage[key] = JSON.stringify({ card: first, text: field.value });
      else sessionStorage.removeItem(key);
    },
    onkeydown(event) {
      if (field.readOnly && event.key === " ") event.preventDefault(); // it would scroll the page
      if (tool || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      send("answer", "Sent.");
    },
  });
  field.value = JSON.parse(sessionStorage[key] ?? "{}").text ?? "";
  const status = el("p", { role: "status" });
  const buttons = tool
    ? [button("btn btn-primary", () => send("approve", "Approved."), "Approve"), button("btn btn-outline-danger", () => send("reject", "Rejected."), "Reject")]
    : [button("btn btn-primary", () => send("answer", "Sent."), "Send")];

  async function send(action, done) {
    if (sending || sent || !latest.open) return;
    if (action === "answer" && !field.value.trim()) notice = "Type an answer first.";
    else if (action === "approve" && field.value.trim()) notice = "An approval takes no reason. Clear it, or reject the call.";
    else {
      sending = true;
      show(latest);
      try {
        await post(runAddress(run, null, action), { question, text: field.value });
        sent = done;
        if (hidden) field.value = "";
      } catch (error) {
        notice = `Not sent. ${error.message.includes(question) ? GONE : error.message}`;
        if (error.unreachable) notice = "Not sent, because Flower did not answer. Send it again.";
      }
      sending = false;
    }
    show(latest);
  }

  function show(card) {
    latest = card;
    if (card.answered && card.answer === field.value) sent ??= "Sent."; // only the reply to it was lost
    if (sent || (!card.open && !field.value)) sessionStorage.removeItem(key);
    const closed = sent || !card.open, unsent = !sent && !sending && field.value;
    const theirs = card.answered ? `${card.by ?? "Someone else"} answered: ${outcome(card)}` : GONE;
    const said = sending ? "Sending…" : sent ?? (card.open ? notice : unsent ? `Your text was not sent. ${theirs}` : theirs);
    if (status.textContent !== said) status.textContent = status.title = said;
    status.className = sent ? "succeeded" : sending || (closed && !unsent) ? "" : "failed";
    field.readOnly = sending || (closed && !unsent); // text that was not sent can still be finished, copied or cleared
    for (const each of buttons) each.style.visibility = closed ? "hidden" : "";
  }
  return { show, node: [el("div", { class: "reply" }, field, el("div", { class: "choices" }, buttons)), status] };
}

function make(data) {
  const draft = JSON.parse(sessionStorage[keyOf(data)] ?? "{}");
  if (!readOnly && (data.open || draft.card)) {
    const { node, show } = form({ ...draft.card, ...data });
    return { show, node: el("article", {}, asked(data), node) };
  }
  const answer = el("div", { class: "bubble answer" }), by = el("small", { class: "by" });
  function show(card) {
    answer.hidden = card.open;
    const said = "answered" in card ? outcome(card) : GONE;
    if (answer.textContent !== said) answer.textContent = said;
    by.textContent = card.by ? `by ${card.by}` : "";
  }
  return { show, node: el("article", {}, asked(data), answer, by) };
}

export function drawQuestions({ cards: listed, more }) {
  const holder = byId("questions"), latest = new Map(listed.map((card) => [keyOf(card), card]));
  // A long conversation opens at its end.
  const firstOpen = listed.findIndex((card) => card.open || keyOf(card) in sessionStorage);
  const folded = cards.size ? 0 : Math.max(0, (firstOpen < 0 ? listed.length : firstOpen) - 3);
  const earlier = folded && holder.appendChild(el("details", {}, el("summary", {}, plural(folded, "earlier question"))));
  listed.forEach((card, n) => {
    if (cards.has(keyOf(card))) return;
    cards.set(keyOf(card), make(card));
    (n < folded ? earlier : holder).append(cards.get(keyOf(card)).node);
  });
  for (const [key, card] of cards) {
    card.data = latest.get(key) ?? { ...card.data, open: false };
    card.show(card.data);
  }
  holder.dataset.more = more ? `${plural(more, "more question")} after these` : "";
}

export function clearQuestions() {
  cards.clear();
  byId("questions").replaceChildren();
}
