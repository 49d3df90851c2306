"""A scripted model that reads more pages than fit its window, and then looks for a fact from the third."""

import json

import stretto
from tests.support.provider import Raw, Reply, tokens

FACT = "The vault code is 7391-K."
SEARCH = "search_history"


def page(number, size):
    filler = f"Page {number} tells of the weather, the harvest and the price of wool. " * (size // 120 + 1)
    return (filler[: size // 2] + f" {FACT} " * (number == 3) + filler)[:size]


@stretto.function
def read_page(number: int, size: int = 3000) -> str:
    return page(number, size)


def is_summary(request):
    return request.system.startswith("You summarise")


def within(window, handler):
    """`handler`, for a provider that refuses a request of more than `window` tokens."""
    error = {
        "code": "context_length_exceeded",
        "message": "This model's maximum context length was exceeded.",
    }
    return lambda request: Raw(400, {"error": error}) if tokens(request.body) > window else handler(request)


def long_agent(rounds, size=3000, on_round=lambda number: None):
    """It knows only what its request shows, and its summaries leave the fact out."""

    def answer(request):
        if is_summary(request):
            return "I have read some pages."
        made = [
            call["function"] for turn in request.json["messages"] for call in turn.get("tool_calls") or ()
        ]
        if made and made[-1]["name"] == SEARCH:
            return request.tool_results[-1]
        number = json.loads(made[-1]["arguments"])["number"] + 1 if made else 1
        if number > rounds:
            return Reply(tool_calls=[(SEARCH, {"query": "What is the vault code?"})])
        on_round(number)
        return Reply(tool_calls=[("read_page", {"number": number, "size": size})])

    return answer
