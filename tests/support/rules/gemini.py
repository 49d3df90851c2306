"""Gemini's rules, in its own protocol. Google's SDK itself checks the shape of a request."""

from tests.support.rules.common import GIVEN


def turns_are_sound(model, body):
    """Google's pages on function calling and thought signatures, with the 400s as users quote them."""
    called = []
    for turn in body["contents"]:
        if not turn.get("parts") or any(part == {"text": ""} for part in turn["parts"]):
            yield "contents.parts must not be empty."
        answered = [part["functionResponse"]["name"] for part in turn["parts"] if "functionResponse" in part]
        if sorted(answered) != sorted(called):
            yield "The number of function response parts must equal the number of function call parts."
        calls = [part for part in turn["parts"] if "functionCall" in part]
        for part in calls:
            if (given := GIVEN.get(part["functionCall"].get("id"))) and part.get("thoughtSignature") != given:
                yield "Function call is missing a thought_signature in functionCall parts."
        called = [part["functionCall"]["name"] for part in calls]


GENERATE = [turns_are_sound]
