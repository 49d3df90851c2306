"""Asking a model until it has answered: rounds of tool calls, and repairs of what does not fit."""

import contextlib
from typing import Any

from msgspec.structs import replace

from stretto.definitions.prompt import PromptTask, ToolTask
from stretto.errors import OutputError
from stretto_drivers.chat.base import ChatDriver, Message
from stretto_drivers.chat.profiled import ProfiledChat
from stretto_drivers.errors import ProviderError
from stretto_workers.pools.prompt import emulation
from stretto_workers.pools.prompt.dialogue import Dialogue, Rearranged
from stretto_workers.pools.prompt.schemas import Misfit, Schema
from stretto_workers.pools.prompt.structured import Format, Repairs
from stretto_workers.pools.prompt.toolbox import Toolbox, open_toolbox

_OUTPUT_TYPES: dict[str | None, Schema] = {
    "num": {"type": "number"},
    "json": {},
    "list": {"type": "array"},
    "dict": {"type": "object"},
}


def run(dialogue: Dialogue) -> Any:
    task, step = dialogue.task, dialogue.step
    tools = [task.tool] if isinstance(task, ToolTask) else task.tools
    reflect = isinstance(task, PromptTask) and (task.reflect_on_tool_use or not tools)
    with contextlib.ExitStack() as closing:
        with dialogue.opening():
            toolbox = closing.enter_context(open_toolbox(dialogue, tools, reflect))
        driver: ChatDriver = step.models.driver("chat", task.model)
        while True:
            native = driver.native_tools
            try:
                if reflect and isinstance(task, PromptTask):
                    return _answer(dialogue, task, toolbox)
                return _tool_results(dialogue, task, toolbox)
            except Rearranged:
                if dialogue.task is not task:  # it has other tools
                    raise
            except ProviderError:
                if not native or driver.native_tools:  # else the server has just said that it has no tools
                    raise


def _answer(dialogue: Dialogue, task: PromptTask, toolbox: Toolbox) -> Any:
    """The model's own answer, after as many rounds of tool calls as it wants."""
    driver: ChatDriver = dialogue.step.models.driver("chat", task.model)
    schema = _OUTPUT_TYPES.get(task.output_type) if task.output_schema is None else task.output_schema
    progress, specs = dialogue.progress, toolbox.specs
    # Under a response format, many servers let a model call no tool.
    config = dialogue.step.models.config(task.model)
    asked_for = task.structured_output_strategy or config.structured_output_strategy
    wanted = None if schema is None else Format(schema, asked_for or ("tool" if specs else None), driver)
    repairs = Repairs(task.model, progress.repairs)

    def ask() -> Message:
        if specs and not driver.native_tools and not progress.insist:
            chosen = emulation.choose(dialogue, specs, repairs, must_call=False)
            progress.repairs = repairs.used
            if chosen.tool_calls:
                return chosen
        if driver.native_tools:
            request = replace(dialogue.request, tools=specs)
        else:
            request = emulation.with_findings(dialogue.request)
        request = wanted.asking(request, progress.insist) if wanted else request
        if progress.unforced and request.tool_choice:
            # The answer's tool cannot be forced, so a response format takes its place. Claude's tools must stay.
            tools = request.tools if _tool_choice(driver) == "refused" else ()
            request = replace(request, tools=tools, tool_choice=None, schema=request.tools[-1].parameters)
        return dialogue.ask(request, prose=not wanted)

    while True:
        dialogue.hear()
        reply = ask()
        if specs and not all(wanted and wanted.is_answer(call) for call in reply.tool_calls):
            progress.rounds += 1
            if progress.rounds > task.max_subtasks:
                raise OutputError(
                    f'model "{task.model}" still called tools after {task.max_subtasks} rounds. '
                    "Raise `max_subtasks`, or give it less to do."
                )
            results = toolbox.answer(progress.rounds, reply.tool_calls)
            dialogue.add(reply, *results)
            if agent := toolbox.handoff(reply.tool_calls, results):
                dialogue.hand_over(agent)
            dialogue.end_round()
            continue
        if wanted is None:
            return reply.text
        try:
            return wanted.read(reply)
        except Misfit as misfit:
            dialogue.add(*repairs.after(reply, misfit))
            progress.unforced |= not reply.tool_calls and (
                progress.insist or _tool_choice(driver) != "obeyed"
            )
            progress.repairs, progress.insist = repairs.used, True


def _tool_choice(driver: ChatDriver) -> str:
    return driver.profile.tool_choice if isinstance(driver, ProfiledChat) else "obeyed"


def _tool_results(dialogue: Dialogue, task: PromptTask | ToolTask, toolbox: Toolbox) -> Any:
    """The results of one round of calls. None of them runs until all are sound, so none runs twice."""
    single, repairs = isinstance(task, ToolTask), Repairs(task.model)
    native = dialogue.step.models.driver("chat", task.model).native_tools
    forced = toolbox.specs[0].name if single and len(toolbox.specs) == 1 else None
    while True:
        if native:
            request = replace(dialogue.request, tools=toolbox.specs, tool_choice=forced)
            reply = dialogue.ask(request, prose=True)
        else:
            reply = emulation.choose(dialogue, toolbox.specs, repairs, must_call=True)
        if not reply.tool_calls and not single:
            return reply.text
        if not reply.tool_calls and native:
            native = False  # the server does not force a call, but a response format can
            continue
        try:
            if not reply.tool_calls:
                raise Misfit("it calls no tool, and must call one")
            calls = [toolbox.read(call) for call in reply.tool_calls[: 1 if single else None]]
        except Misfit as misfit:
            dialogue.add(*repairs.after(reply, misfit))
            continue
        results = [outcome.value for outcome in toolbox.run(1, calls)]
        return results[0] if single else results
