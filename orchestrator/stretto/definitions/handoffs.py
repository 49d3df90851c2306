"""Who has a conversation after a handoff. The specialist goes on in the step of the agent that was submitted."""

from msgspec.structs import replace

from stretto.definitions.base import Structure
from stretto.definitions.prompt import Agent, HandoffTool, PromptTask

# What the specialist brings. All else stays as the submitted agent has it.
_OWN = (
    "role", "tools", "output_schema", "output_type", "structured_output_strategy", "reflect_on_tool_use",
    "max_subtasks", "max_tokens", "model", "params", "compact",
)  # fmt: skip


def team_of(task: PromptTask) -> dict[str, Agent]:
    """The agents that the task may hand over to, directly or not, by name."""
    handoffs = (tool for tool in task.own_tools() if isinstance(tool, HandoffTool))
    return {agent.name: agent for tool in handoffs for agent in tool.team()}


def taken_over(task: PromptTask, structure: Structure, name: str) -> PromptTask:
    """`task` as the agent of this name carries it out. A name that the team no longer has stands for the first."""
    agent = team_of(task).get(name)
    if agent is None or name == structure.name:
        return task
    [own] = agent.members()
    changes = {field: getattr(own, field) for field in _OWN}
    stream = task.stream if agent.stream is None else agent.stream
    return replace(task, **changes, rules=agent.rules, private=task.private or agent.private, stream=stream)
