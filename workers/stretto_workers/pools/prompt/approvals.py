"""Asking a person before a tool is called."""

import copy
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from stretto.definitions import approvals, functions
from stretto.definitions.base import Tool
from stretto.definitions.signatures import parameters_of
from stretto.ledger.schema import fields
from stretto.ledger.schema.rows import Condition, QuestionRow
from stretto_workers.pools.code.calling import call_here
from stretto_workers.step.actions import Action
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.pauses import Pause
from stretto_workers.step.step import Step


class CheckedCall(NamedTuple):
    """One whose tool exists and whose arguments fit."""

    tool: Tool
    action: Action
    arguments: dict[str, Any]


class Rejection(NamedTuple):
    message: str
    field: str  # of the run's data, which holds the answer


def rejections(step: Step, calls: Mapping[str, CheckedCall]) -> dict[str, Rejection]:
    """Those of a round's calls that a person refused. It asks about all at once, and waits for every answer."""
    questions = {name: _question(step, name, call) for name, call in calls.items() if _asks(step, name, call)}
    if not questions:
        return {}
    stored = [fields.answer(question.id) for question in questions.values()]
    answers = dict(zip(questions, step.services.ledger.runs.data(step.run_id, stored), strict=True))
    if unanswered := [questions[name] for name, answer in answers.items() if answer is None]:
        raise Pause([Condition("answer", each.id, question=each) for each in unanswered])
    found = {}
    for (name, answer), field in zip(answers.items(), stored, strict=True):
        if (reason := approvals.reason_to_reject((answer or b"").decode())) is not None:
            why = f"Their reason: {reason}" if reason else "They gave no reason."
            message = f'a person rejected this call, so "{calls[name].action.name}" did not run. {why}'
            found[name] = Rejection(message, field)
    return found


def _question(step: Step, name: str, call: CheckedCall) -> QuestionRow:
    """Its id rests on the arguments, so that an approval holds for those and no others."""
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    # A character that shows as nothing, or turns the text around, is spelt out.
    arguments = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in arguments)
    tool = call.action.name
    return QuestionRow(
        approvals.ID_PREFIX + fingerprint(step.run_id, step.path, name, tool, arguments)[:20],
        step.path,
        f"Call {tool} with {arguments}? Answer yes, or say why not.",
        private=step.private or step.task.private or step.withheld,
        tool=tool,
        arguments=arguments,
        call=name,
    )


def _asks(step: Step, name: str, call: CheckedCall) -> bool:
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
