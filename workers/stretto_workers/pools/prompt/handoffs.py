"""The tool with which an agent hands the conversation to another."""

from stretto.definitions.handoffs import team_of
from stretto.definitions.prompt import HandoffTool, PromptTask
from stretto.templates.syntax import is_template
from stretto_workers.step.actions import Action, parameters
from stretto_workers.step.registry import executes
from stretto_workers.step.step import Step

ROLE_CHARS = 300


@executes(HandoffTool)
def offer(tool: HandoffTool, step: Step) -> list[Action]:
    name, first = tool.target, step.node.task
    assert isinstance(first, PromptTask)
    agent = team_of(first).get(name, step.graph.structure)
    role = getattr(agent, "role", None) or ""
    own_words = f"Its role: {role[:ROLE_CHARS]}" if role and not is_template(role) else ""
    about = getattr(agent, "description", None) or own_words
    description = f'Hand the conversation to "{name}", who then answers the user. {about}'.strip()
    return [
        Action(
            f"transfer_to_{name}",
            description,
            parameters({}),
            lambda *_: f'"{name}" has the conversation now.',
        )
    ]
