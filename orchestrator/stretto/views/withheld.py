"""Steps inside a private map, group, nested structure or sub-agent.

The pages and the logs withhold them. Their errors and questions are private. Their outputs carry no
private mark, so the models that they may call do not change.
"""

from collections.abc import Mapping

from stretto.graph import paths
from stretto.ledger.runs.reads import Runs
from stretto.ledger.schema.rows import ScopeRow

WITHHELD = "(private)"


def is_withheld(runs: Runs, run_id: str, path: str, scopes: Mapping[str, ScopeRow] | None = None) -> bool:
    """`scopes` saves reading them, for a caller that has them all."""

    def scope_of(step: str) -> ScopeRow:
        name = paths.split(step)[0]
        return (scopes or runs.scopes(run_id, [name]))[name]

    container = scope_of(path).parent if paths.split(path)[0] else None
    while container:
        scope = scope_of(container)
        task = runs.graph(run_id, scope.graph).nodes[paths.split(container)[1]].task
        if task.private or any(tool.private for tool in task.own_tools()):
            return True
        container = scope.parent
    return False
