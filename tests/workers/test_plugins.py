import pytest

import stretto
from stretto import ChatAlias, PromptTask, Task, Template, Workflow
from stretto_drivers.chat.base import ChatRequest, Message
from stretto_workers.plugins import executes


class EchoTask(Task, frozen=True, tag="test_echo"):
    input: Template
    model: ChatAlias = "default"


class HouseEchoTask(EchoTask, frozen=True, tag="test_house_echo"):
    """It has no executor of its own."""


class HousePromptTask(PromptTask, frozen=True, tag="test_house_prompt"):
    role: Template | None = "a clerk"


@executes(EchoTask)
def echo(task, step):
    reply = step.models.chat(task.model, ChatRequest((Message("user", step.input),)))
    return [reply.message.text, step.idempotency_key == f"{step.run_id}:{step.path}"]


def test_a_plug_in_calls_a_model_through_the_gate(client):
    run = client.submit(Workflow("w", [EchoTask("a", "{{ inputs.word }}")]), {"word": "hi"})
    assert run.result() == ["hi", True]
    assert run.usage().calls == 1


@pytest.mark.parametrize(("kind", "output"), [(HouseEchoTask, ["hi", True]), (HousePromptTask, "hi")])
def test_a_subclass_inherits_its_parents_executor(client, tmp_path, kind, output):
    stretto.dump(Workflow("w", [kind("a", "hi")]), tmp_path / "w.yaml")
    assert client.run(stretto.load(tmp_path / "w.yaml")) == output
