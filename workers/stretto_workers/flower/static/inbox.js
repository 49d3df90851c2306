// The open questions and approvals of all runs.
import { clearQuestions, drafts, drawQuestions } from "./chat.js";
import { bindFilters, byId, get, place, plural, watch } from "./common.js";

let shown;
const refresh = watch(async () => {
  const wanted = location.hash;
  const { cards, more, unread } = await get(".json", place());
  if (shown !== wanted) clearQuestions();
  // What was typed for a question that closed meanwhile is shown once more.
  const same = (one, other) => one.run === other.run && one.question === other.question;
  const late = shown !== undefined || wanted || more || unread ? [] : drafts().map(({ card }) => ({ ...card, open: false }))
    .filter((card) => card.name && !cards.some((open) => same(open, card)));
  shown = wanted;
  drawQuestions({ cards: [...late, ...cards], more });
  const open = cards.length + more;
  byId("count").textContent = (open ? plural(open, "open question") : "Nothing waits for an answer.") +
    (unread ? ", and more in newer runs" : "");
  return 1000;
});
bindFilters(refresh);
