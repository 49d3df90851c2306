"""Asking a person before a tool is called."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from stretto.definitions import functions
from stretto.definitions.signatures import parameters_of
from stretto.ledger.schema import fields
from stretto.ledger.schema.rows import Condition
from stretto_workers.pools.code.calling import call_here
from stretto_workers.pools.prompt.reruns import needs_permit
from stretto_workers.step.actions import CheckedCall
from stretto_workers.step.effects import approval, rejection
from stretto_workers.step.pauses import Pause
from stretto_workers.step.step import Step


class Rejection(NamedTuple):
    message: str
    field: str  # of the run's data, which holds the answer


def rejections(step: Step, calls: Mapping[str, CheckedCall]) -> dict[str, Rejection]:
    """Those of a round's calls that a person refused. It asks about all at once, and waits for every answer."""
    questions = {
        name: approval(step, name, call.action.name, call.arguments)
        for name, call in calls.items()
        if _asks(step, name, call)
    }
    if not questions:
        return {}
    stored = [fields.answer(question.id) for question in questions.values()]
    answers = dict(zip(questions, step.services.ledger.runs.data(step.run_id, stored), strict=True))
    if unanswered := [questions[name] for name, answer in answers.items() if answer is None]:
        raise Pause([Condition("answer", each.id, question=each) for each in unanswered])
    found = {}
    for (name, answer), field in zip(answers.items(), stored, strict=True):
        if message := rejection(calls[name].action.name, (answer or b"").decode()):
            found[name] = Rejection(message, field)
    return found


def _asks(step: Step, name: str, call: CheckedCall) -> bool:
    if step.rerun and step.rerun.plan.unattended:
        return False  # and the call is made only if it has no effect
    rule_has_effects = isinstance(call.tool.approve, str) and functions.has_effects(call.tool.approve)
    if step.rerun and (needs_permit(call) or rule_has_effects):
        return True
    if isinstance(call.tool.approve, bool):
        return call.tool.approve

    def decide() -> bool:
        rule = str(call.tool.approve)
        given = _arguments_for(functions.find(rule), call)
        try:
            return bool(call_here(step, rule, (), given))
        except Exception as error:  # in doubt, a person decides
            step.log.warning("the `approve` function failed", function=rule, kind=type(error).__name__)
            return True

    return step.once(f"asks {name}", decide)


def _arguments_for(rule: Any, call: CheckedCall) -> dict[str, Any]:
    """Those of the call's arguments that `rule` names. Two more names give the tool's name, and them all."""
    described = call.action.parameters.get("properties", {})
    defaults = {
        name: part["default"]
        for name, part in described.items()
        if isinstance(part, dict) and "default" in part
    }
    arguments = copy.deepcopy(defaults | call.arguments)
    named, others = parameters_of(rule)[:2]
    extras = {"tool": call.action.name, "arguments": arguments}
    given = {name: value for name, value in extras.items() if name in named and name not in described}
    return {name: value for name, value in arguments.items() if others or name in named} | given
