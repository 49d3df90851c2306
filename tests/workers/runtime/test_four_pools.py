import pytest

import stretto
from stretto import (
    AudioTranscriptionTask,
    CodeExecutionTask,
    File,
    PromptImageGenerationTask,
    PromptTask,
    RetrievalTask,
    TextToSpeechTask,
    Workflow,
)
from tests.support.media import opened, tones

pytestmark = pytest.mark.slow

POOLS = ["prompt", "image", "audio", "code"]

FACT = "The lighthouse keeper paints the door green."
TALK = "\n\n".join([*(f"Item {n}: {'budgets and meetings. ' * 40}" for n in range(30)), FACT])


@stretto.function
def inspect(picture: stretto.Artifact, transcript: stretto.Artifact, context: stretto.Context) -> dict:
    [hit] = context.memory.search(transcript, "lighthouse keeper door", limit=1)
    return {"size": list(opened(picture.read()).size), "found": hit["text"]}


def test_one_workflow_crosses_four_pools_that_share_one_memory(cluster, client, provider, tmp_path):
    provider.on("transcription", lambda request: TALK)
    (tmp_path / "talk.wav").write_bytes(tones([400]))
    files = {"picture": "{{ picture }}", "transcript": "{{ transcript }}"}
    workflow = Workflow(
        "four",
        [
            AudioTranscriptionTask("transcript", "{{ inputs.talk }}", off_prompt=True),
            RetrievalTask("found", "Who paints the lighthouse door?", sources=["{{ transcript }}"], limit=1),
            PromptTask("scene", "Describe: {{ found[0].text }}"),
            PromptImageGenerationTask("picture", "{{ scene }}"),
            TextToSpeechTask("speech", "{{ scene }}"),
            CodeExecutionTask("facts", inspect, args=files),
        ],
    )
    run = client.submit(workflow, {"talk": File(tmp_path / "talk.wav")})
    result = run.result()

    assert result["speech"].mime == "audio/wav"
    assert result["facts"]["size"] == [64, 64]
    assert FACT in result["facts"]["found"]
    assert FACT in provider.to("image")[0].json["prompt"]
    assert FACT in provider.to("speech")[0].json["input"]
    assert "Item 0" not in provider.to("default")[0].prompt

    # The audio worker stored the text, the prompt worker indexed it, and the code worker searched that index.
    embedded = [text for request in provider.to("embedding") for text in request.json["input"]]
    assert sum(FACT in text for text in embedded) == 1
    process = {pool: worker.pid for pool, worker in zip(POOLS, cluster.workers, strict=True)}
    ran_on = {
        "transcript": "audio",
        "found": "prompt",
        "picture": "image",
        "speech": "audio",
        "facts": "code",
    }
    for task, pool in ran_on.items():
        assert f".{process[pool]}@" in run.tasks()[task].worker
