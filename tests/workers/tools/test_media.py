import base64
import re

import pytest

import stretto
from stretto import Agent, DefinitionError, File
from stretto.tools import (
    AudioTranscriptionTool,
    ImageQueryTool,
    InpaintingImageGenerationTool,
    OutpaintingImageGenerationTool,
    PromptImageGenerationTool,
    TextToSpeechTool,
    VariationImageGenerationTool,
)
from tests.support.cluster import until
from tests.support.media import INSIDE, OUTSIDE, mask, opened, photo, pitches, tones, where
from tests.support.provider import Reply

pytestmark = pytest.mark.long

POOLS = ["prompt", "image", "audio"]
ALIASES = ["eye", "echo"]


@pytest.fixture(autouse=True)
def _fresh(provider, tmp_path, monkeypatch):
    provider.requests.clear()
    monkeypatch.chdir(tmp_path)


def script(provider, *turns):
    """Each turn makes one tool call from the namespaces seen so far. Then the last result is the answer."""

    def answer(request):
        messages = request.json["messages"]
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if len(results) == len(turns):
            return results[-1]
        seen = re.findall(r"artifact-[0-9a-f]{12}", " ".join([request.prompt, *results]))
        return Reply(tool_calls=[turns[len(results)](*seen)])

    provider.on("default", answer)


def test_an_agent_makes_an_image_on_the_image_pool_and_asks_about_it_by_reference(client, provider, tmp_path):
    script(
        provider,
        lambda: ("generate_image", {"input": "a {{ 7 * 7 }} fox"}),
        lambda image: ("query_image", {"query": "What colour?", "image": image}),
    )
    provider.on("eye", lambda request: "Teal.")
    tools = [PromptImageGenerationTool(rules=["in oils"], output_dir="art"), ImageQueryTool(model="eye")]
    run = client.submit(Agent("artist", tools=tools), args=["Draw a fox"])
    assert run.result() == "Teal."
    assert provider.to("image")[0].json["prompt"] == "a {{ 7 * 7 }} fox\nin oils"
    [written] = tmp_path.glob("art/*.png")
    [shown] = re.findall(rb"base64,([^\"]+)", provider.to("eye")[0].body)
    assert opened(base64.b64decode(shown)).tobytes() == opened(written.read_bytes()).tobytes()
    [named] = set(re.findall(r"artifact-[0-9a-f]{12}", provider.to("default")[-1].body.decode()))
    assert client.memory.load(named).read() == written.read_bytes()
    assert not any(b"base64" in request.body for request in provider.to("default"))
    assert {record.pool for record in run.tasks().values()} == {"prompt", "image"}


def test_an_agent_holds_no_slot_while_its_tool_waits_for_a_pool(client, provider, cluster):
    script(provider, lambda: ("generate_image", {"input": "a fox"}))
    cluster.worker("one_slot", concurrency=1)
    artist = Agent("artist", tools=[PromptImageGenerationTool(pool="gpu")], pool="one_slot")
    run = client.submit(artist, args=["Draw"])
    until(lambda: provider.to("default"))
    assert client.run(Agent("other", model="echo", pool="one_slot"), args=["Hello"], timeout=60) == "Hello"
    assert not provider.to("image")
    cluster.worker("gpu")
    assert "image/png" in run.result()
    assert len(provider.to("default")) == 2


@pytest.mark.parametrize(
    ("tool", "changed"),
    [
        (VariationImageGenerationTool(), None),
        (InpaintingImageGenerationTool(), INSIDE),
        (OutpaintingImageGenerationTool(), OUTSIDE),
    ],
)
def test_an_agent_edits_the_files_that_it_was_given(client, provider, tool, changed):
    photo().save("photo.png")
    mask().save("mask.png")

    def call(image, mask):
        return tool.action, {"input": "a fox", "image": image} | ({"mask": mask} if changed else {})

    script(provider, call)
    agent = Agent("editor", "{{ args[0] }} {{ args[1] }}", tools=[tool])
    assert "image/png" in client.run(agent, args=[File("photo.png"), File("mask.png")])
    form = provider.to("image")[0].form
    assert opened(form["image"][1]).tobytes() == photo().tobytes()
    assert (where(opened(form["mask"][1]).getchannel("A"), 0) if "mask" in form else None) == changed


def test_a_transcript_goes_from_tool_to_tool_without_reaching_the_agents_model(client, provider, tmp_path):
    (tmp_path / "call.wav").write_bytes(tones([400]))
    provider.on("transcription", lambda request: f"The pitch is {pitches(request.form['file'][1])[0]}.")
    script(
        provider,
        lambda audio: ("transcribe", {"audio": audio}),
        lambda audio, text: ("speak", {"artifact_namespace": text}),
    )
    tools = [AudioTranscriptionTool(off_prompt=True), TextToSpeechTool(output_file="again.flac")]
    assert "audio/flac" in client.run(Agent("parrot", tools=tools), args=[File("call.wav")])
    assert provider.to("speech")[0].json["input"] == "The pitch is 400."
    assert not any(b"The pitch" in request.body for request in provider.to("default"))
    assert (tmp_path / "again.flac").read_bytes()[:4] == b"fLaC"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("transcribe", {"audio": "artifact-000000000000"}), "is unknown"),
        (("speak", {}), "give either"),
        (("generate_image", {"input": " "}), "is empty"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(client, provider, call, told):
    script(provider, lambda: call)
    tools = [AudioTranscriptionTool(), TextToSpeechTool(), PromptImageGenerationTool()]
    assert told in client.run(Agent("clumsy", tools=tools), args=["Go"])


def test_a_private_recording_is_not_sent_to_an_untrusted_model(client, provider, tmp_path):
    (tmp_path / "call.wav").write_bytes(tones([400]))
    script(provider, lambda audio: ("transcribe", {"audio": audio}))
    run = client.submit(
        Agent("nosy", tools=[AudioTranscriptionTool()]), args=[File("call.wav", private=True)]
    )
    list(run.events())
    [failed] = [record for path, record in run.tasks().items() if path.endswith("/transcribe")]
    assert "private" in failed.error
    assert not provider.to("transcription")


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (TextToSpeechTool(model="speach"), 'Did you mean "speech"'),
        (PromptImageGenerationTool(output_file="a.wav"), r"one of \.png"),
    ],
)
def test_a_tools_settings_are_checked_at_submission(client, tool, message):
    with pytest.raises(DefinitionError, match=message):
        client.submit(Agent("typo", tools=[tool]), args=["Go"])


def test_media_tools_survive_a_round_trip(tmp_path):
    tools = [InpaintingImageGenerationTool(negative_rules="text"), TextToSpeechTool(params={"voice": "ash"})]
    stretto.dump(agent := Agent("a", tools=tools), "agent.yaml")
    assert stretto.load("agent.yaml") == agent
