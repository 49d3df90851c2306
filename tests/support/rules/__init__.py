"""What each provider refuses. The loopback provider applies these to every request.

A rule is a generator of the reasons for a 400. Its docstring names its source.
A rule for particular models knows them by name.
"""

from stretto.testing.server import Raw
from tests.support.rules import claude, compatible, gemini, openai

_RULES = {
    "/chat/completions": [*openai.CHAT, *compatible.CHAT],
    "/responses": openai.RESPONSES,
    "/v1/messages": claude.MESSAGES,
    "/converse": claude.CONVERSE,
    "/converse-stream": claude.CONVERSE,
    ":generateContent": gemini.GENERATE,
    ":streamGenerateContent": gemini.GENERATE,
}


def refusal(request):
    """The provider's answer to a request that breaks one of its rules, or None."""
    rules = next((rules for path, rules in _RULES.items() if request.path.endswith(path)), ())
    for rule in rules:
        for reason in rule(request.model, request.json):
            body = {"message": reason, "error": {"type": "invalid_request_error", "message": reason}}
            return Raw(400, body, {"x-amzn-ErrorType": "ValidationException"})
    return None
