"""The system prompt."""

from collections.abc import Sequence

from stretto.definitions.base import Ruleset
from stretto_workers.step.step import Step


def rule_lines(rules: Sequence[str | Ruleset]) -> list[str]:
    return [line for rule in rules for line in ([rule] if isinstance(rule, str) else rule.rules)]


def system_prompt(
    step: Step, role: str | None = None, rules: Sequence[str | Ruleset] = (), inherit: bool = True
) -> str:
    """The role, then the structure's rules if they are to be inherited, then the task's."""
    sections: list[tuple[str, list[str]]] = []
    for rule in (*(step.graph.structure.rules if inherit else ()), *rules):
        title, lines = (
            (f'Rules of "{rule.name}"', rule.rules) if isinstance(rule, Ruleset) else ("Rules", [rule])
        )
        if not sections or sections[-1][0] != title:
            sections.append((title, []))
        sections[-1][1].extend(lines)
    listed = ["\n- ".join([f"{title}:", *lines]) for title, lines in sections if lines]
    return "\n\n".join(filter(None, [role and step.render(role), *listed]))
