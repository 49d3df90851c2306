"""An item of a map pays nothing for the inputs that it does not read."""

import stretto
from stretto import CodeExecutionTask, MapTask, PromptTask, Workflow
from stretto_memory import values

RECORDS = 2000
visited = []


@stretto.function
def lookup(name: str) -> str:
    """A tool that the model never calls."""
    return name


@stretto.function
def start_counting():
    search = values.artifacts_in
    values.artifacts_in = lambda value: visited.append(1) or search(value)  # it calls itself by this name


@stretto.function
def count():
    return len(visited)


def test_agents_in_a_map_search_the_inputs_for_handles_once(client):
    agent = PromptTask("agent", "{{ inputs.topic }} {{ item }}", tools=[lookup])
    tasks = [
        CodeExecutionTask("start", start_counting, pool="prompt"),
        MapTask("all", list(range(20)), agent, concurrency=1, after="start"),
        CodeExecutionTask("count", count, pool="prompt", after="all"),
    ]
    inputs = {"topic": "cats", "records": [{"id": n} for n in range(RECORDS)]}
    assert RECORDS <= client.run(Workflow("w", tasks), inputs, timeout=60) < 3 * RECORDS
