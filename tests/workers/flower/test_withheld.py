"""What a private container or a masking hook keeps out of Flower, the events and the logs."""

import pytest

import stretto
from stretto import (
    CodeExecutionTask,
    MapTask,
    PromptTask,
    RunFailed,
    StructureRunTask,
    TaskGroup,
    UserInputTask,
    Workflow,
)
from stretto.ledger.schema import keys
from tests.support.cluster import until

pytestmark = pytest.mark.slow

SECRET = "4111-private-1111"


@stretto.function
def secret() -> str:
    return SECRET


@stretto.function
def picture(text):
    return text.encode()


@stretto.function
def refuse(text):
    raise ValueError(f"cannot use {text}")


@stretto.function
def mask(text):
    return text.replace(SECRET, "[card]")


def code(name, function, **args):
    return CodeExecutionTask(name, function, args, pool="prompt")


INSIDE = [
    code("made", secret),
    PromptTask("said", "{{ made }}"),
    code("file", picture, text="{{ made }}"),
    UserInputTask("asked", "Is it {{ said }}?"),
    code("failed", refuse, text="{{ asked }}"),
]
CONTAINERS = {
    "map": MapTask("box", [1], Workflow("inner", INSIDE), private=True),
    "nested": StructureRunTask("box", Workflow("inner", INSIDE), private=True),
    "group": TaskGroup("box", [StructureRunTask("deeper", Workflow("inner", INSIDE))], private=True),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_all_that_is_inside_a_private_container_is_withheld(cluster, client, flower, container):
    run = client.submit(Workflow("outer", [StructureRunTask("around", Workflow("middle", [container]))]))
    [question] = until(run.questions)
    assert SECRET in question.prompt  # the untrusted model was called as before
    shown = flower.everything(run)
    run.answer(question.id, SECRET)
    with pytest.raises(RunFailed, match=SECRET):
        run.result(60)
    until(lambda: "step failed" in cluster.logs())
    assert "failed" in shown and SECRET not in shown + flower.everything(run) + cluster.logs()


def test_an_answer_that_a_hook_masks_is_masked_everywhere(cluster, client, flower):
    run = client.submit(Workflow("w", [UserInputTask("card", "Your card?", on_after_run=mask)]))
    [question] = until(run.questions)
    run.answer(question.id, f"It is {SECRET}")
    assert run.result(60) == "It is [card]"
    assert flower.get(f"/runs/{run.id}/state").json["chat"]["cards"][-1]["answer"] == "It is [card]"
    stored = cluster.redis.hvals(keys.run(run.id, keys.Part.DATA))
    assert SECRET not in f"{flower.everything(run)} {list(run.events())} {run.history()} {stored}"
