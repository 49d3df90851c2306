// The page: it follows the conversation, says what is going on, and sends what the visitor does.
import { Refusal, link, pause, readEvents, request } from "./api.js";
import { Conversation } from "./conversation.js";
import { button, el, words } from "./parts.js";

const SLOW = 15; // seconds with no news, after which the visitor is told that it is slow
const LOOK_EVERY = 3; // seconds between looks at an idle conversation, which another tab or staff may move on

const [log, spoken, notice, stop, again, form, attachedList, attach, chooser, field, secret, send] =
  ["log", "spoken", "notice", "stop", "again", "form", "attached", "attach", "chooser", "text", "secret", "send"]
    .map((id) => document.getElementById(id));
const chat = new Conversation(log, { answer, report, announce, retry: () => act("/retry") });
const attached = new Map(); // each file's row, and the promise of its id
let lastEventId = null, lastNews = Date.now();
let reachable = true, sending = false, loaded = false, expired = false, problem = "";
let following = true; // the log is scrolled to its end, and stays there
let reading = new AbortController();

const draftKey = () => `draft:${location.pathname}:${link.token.slice(0, 12)}`;

function keepDraft() {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight + 2}px`;
  try {
    sessionStorage[draftKey()] = field.value;
  } catch {} // a browser may deny storage to a page in a frame
}

function announce(text) {
  if (loaded) spoken.textContent = text;
}

function report(error) {
  expired ||= error.status === 401;
  problem = error instanceof Refusal ? error.message : "Something went wrong. Reload the page.";
  refresh();
}

function doing() {
  if (!reachable) return "Reconnecting…";
  if (chat.idle || chat.asked) return "";
  if (chat.open.size) return "Waiting for you to approve or reject.";
  if (chat.held) return `Waiting for our staff to decide.${chat.agent ? " You can keep writing." : ""}`;
  if (chat.delayed || Date.now() - lastNews > 1000 * SLOW) return "This is taking longer than usual. It goes on by itself.";
  return chat.tool ? `Working: ${chat.tool}…` : chat.after ? "Working…" : "";
}

function refresh() {
  const working = !chat.idle && !chat.open.size && Boolean(chat.after), hidden = Boolean(chat.asked?.secret);
  const said = problem || doing();
  if (notice.textContent !== said) notice.textContent = said;
  notice.className = problem ? "alarm" : working ? "busy" : "";
  log.classList.toggle("busy", working);
  log.dataset.greeting = chat.idle && chat.agent ? "How can we help?" : "";
  send.disabled = expired || sending || !(chat.asked || chat.agent);
  attach.hidden = !chat.agent || expired;
  if (stop === document.activeElement && !working) field.focus();
  stop.hidden = !working || expired;
  again.hidden = !chat.idle || chat.agent || !chat.after;
  if (secret.hidden === hidden) {
    const focused = form.contains(document.activeElement);
    [secret.hidden, field.hidden] = [!hidden, hidden];
    if (focused) (hidden ? secret : field).focus();
  }
  if (following) log.scrollTop = log.scrollHeight;
}

// Sends one request, and then reads the news at once. Gives the refusal, if there is one.
async function act(path, body = {}) {
  [sending, problem, lastNews] = [true, "", Date.now()];
  refresh();
  const error = await request(path, body).then(() => null, (refusal) => refusal);
  sending = false;
  if (error) report(error);
  reading.abort();
  return error;
}

async function answer(id, given) {
  const error = await act(`/answers/${id}`, given);
  if (!error) chat.close(id, given.approve ? "Approved" : "Rejected");
  else if (error.status === 409) {
    chat.close(id);
    problem = "That question is no longer open.";
  }
  refresh();
  return error;
}

// Until the new run has been heard of, a further message would name the wrong one as `after`.
async function takeTurn(text, files) {
  const { after } = chat, error = await act("/turns", { after, text, files });
  sending = true;
  for (let n = 0; !error && chat.after === after && n < 40; n++) await pause(0.05);
  sending = false;
  refresh();
  return error;
}

async function follow() {
  for (let begun = false; ; ) {
    const { signal } = (reading = new AbortController());
    await readEvents(lastEventId, signal, (events) => {
      for (const { id, event, data } of events) {
        if (id) [lastEventId, lastNews] = [id, Date.now()];
        chat.take(event, data);
      }
      refresh();
      setTimeout(() => (loaded = true), 1000); // the history is not read aloud
    }).catch((error) => {
      if (!signal.aborted) throw error;
    });
    if (chat.idle && !chat.agent && !chat.after && !begun) {
      begun = true;
      await act("/turns");
    }
    const woken = new Promise((resolve) => (signal.aborted ? resolve() : (signal.onabort = resolve)));
    do await Promise.race([woken, pause(chat.idle ? LOOK_EVERY : 0.5)]);
    while (chat.idle && document.hidden && !signal.aborted);
  }
}

function addFiles(files) {
  for (const file of attach.hidden ? [] : files) {
    const remove = () => (row.remove(), attached.delete(row));
    const row = attachedList.appendChild(el("li", {}, Object.assign(button(`${file.name} ✕`, () => (remove(), field.focus())), { ariaLabel: `Remove ${file.name}` })));
    const content = new Blob([file]); // with no type of its own, which the server takes from the name
    attached.set(row, request(`/files?name=${encodeURIComponent(file.name)}`, content).then(
      async (response) => (await response.json()).id,
      (error) => void (remove(), report(new Refusal(`${file.name}: ${error.message}`))),
    ));
  }
}

async function submit(event) {
  event.preventDefault();
  const question = chat.asked, from = question?.secret ? secret : field, text = from.value;
  if (send.disabled || !(text.trim() || (attached.size && !question))) return;
  if (!question && chat.open.size) return report(new Refusal("First choose Approve or Reject above. Your message is kept."));
  const rows = question ? [] : [...attached.keys()];
  following = sending = true;
  from.value = "";
  refresh();
  const files = await Promise.all(rows.map((row) => attached.get(row)));
  const error = files.includes(undefined) || await (question ? answer(question.id, { text }) : takeTurn(text, files));
  sending = false;
  if (error) from.value = text + from.value;
  else for (const row of rows) row.remove(), attached.delete(row);
  keepDraft();
  refresh();
}

form.onsubmit = submit;
field.oninput = keepDraft;
field.onkeydown = (event) => {
  const onPhone = matchMedia("(pointer: coarse)").matches; // its keyboard has no other way to begin a line
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !onPhone) submit(event);
};
field.onpaste = (event) => addFiles(event.clipboardData.files);
attach.onclick = () => chooser.click();
chooser.onchange = () => (addFiles([...chooser.files]), (chooser.value = ""));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => event.dataTransfer.files.length && (event.preventDefault(), addFiles(event.dataTransfer.files));
stop.onclick = () => act("/stop");
again.onclick = () => takeTurn("");
let scrolled = 0;
log.onscroll = () => {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  following = atEnd || (following && log.scrollTop >= scrolled);
  scrolled = log.scrollTop;
};
log.addEventListener("load", refresh, true); // a picture has made it longer
link.onReach = (reached) => reached !== reachable && ((reachable = reached), refresh());
addEventListener("hashchange", () => location.reload());
addEventListener("resize", refresh);
setInterval(() => chat.idle || refresh(), 1000);

async function start() {
  document.title = document.querySelector("h1").textContent = words(decodeURIComponent(location.pathname.split("/").pop()).split("@")[0]);
  if (!link.token) { // this works only on a server for which no key has been made
    link.token = (await (await request("/links", {})).json()).token;
    history.replaceState(null, "", `#${link.token}`);
  }
  try {
    field.value ||= sessionStorage[draftKey()] ?? "";
  } catch {}
  keepDraft();
  await follow();
}

start().catch(report);
