import io

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.audio import pcm, recordings
from stretto_drivers.errors import Aborted, ConfigError, ProviderError, ProviderUnavailable
from stretto_drivers.local.files import converted, fetch
from stretto_drivers.model import Metered, ModelConfig
from stretto_drivers.registry import open_driver
from tests.support.drivers import serving
from tests.support.media import pitches, tones
from tests.support.provider import Raw

pytestmark = pytest.mark.model

server = pytest.fixture(serving)


@pytest.fixture(scope="module")
def piper():
    return open_driver("speech", ModelConfig(provider="local"), None)


@pytest.fixture(scope="module")
def whisper():
    return open_driver("transcription", ModelConfig(provider="local", model="openai/whisper-tiny"), None)


def compatible(server, kind, **params):
    return open_driver(kind, ModelConfig(model="m", base_url=server.url, params=params), None)


def polly(server, **params):
    where = {"region": "us-east-1", "base_url": server.origin}
    return open_driver("speech", ModelConfig(provider="polly", model="neural", params=params, **where), None)


def test_openai_speech_takes_the_tasks_voice_and_wraps_bare_samples(server):
    server.on("m", lambda request: Raw(200, tones([500], rate=24_000)[44:]))
    driver = compatible(server, "speech", voice="ash", response_format="pcm")
    reply = driver.speak("Hello", {"voice": "sage"}, Abort())
    assert server.requests[0].json == {
        "model": "m",
        "input": "Hello",
        "voice": "sage",
        "response_format": "pcm",
    }
    assert (pitches(reply.data), reply.used) == ([500], Metered(characters=5))


def test_a_transcription_is_metered_in_seconds_when_the_server_gives_no_count(server):
    driver = compatible(server, "transcription", language="pt")
    reply = driver.transcribe(tones([500], 2), {}, Abort())
    assert (reply.text, reply.used) == ("a transcript", Metered(seconds=2))
    assert server.requests[0].form["language"] == (None, b"pt")


def test_a_page_in_place_of_a_transcript_is_not_an_answer(server):
    server.on("m", lambda request: Raw(200, "<html>Sign in</html>"))
    with pytest.raises(ProviderUnavailable, match="cannot be read"):
        compatible(server, "transcription").transcribe(tones([500]), {}, Abort())


def test_polly_gets_the_engine_and_the_voice_and_its_count_is_kept(server):
    headers = {"Content-Type": "audio/pcm", "x-amzn-RequestCharacters": "4"}
    server.route("/v1/speech", lambda request: Raw(200, tones([500])[44:], headers))
    reply = polly(server, VoiceId="Amy", OutputFormat="pcm").speak("Hello", {"voice": "Brian"}, Abort())
    assert server.requests[0].json == {
        "Engine": "neural",
        "OutputFormat": "pcm",
        "VoiceId": "Brian",
        "Text": "Hello",
    }
    assert (pitches(reply.data), reply.used) == ([500], Metered(characters=4))


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({}, ConfigError, "needs a voice"),
        ({"voice": "Amy", "OutputFormat": "json"}, ConfigError, "OutputFormat"),
        ({"voice": "Amy", "speed": 2}, ProviderError, "speed"),
    ],
)
def test_polly_is_not_called_with_params_that_cannot_work(server, params, error, message):
    with pytest.raises(error, match=message):
        polly(server).speak("Hello", params, Abort())
    assert not server.requests


def test_piper_reads_brackets_as_text(piper, whisper):
    speech = piper.speak(
        "Please bring the [[yellow]] folder.", {"noise_scale": 0, "noise_w_scale": 0}, Abort()
    )
    [wav] = recordings.split(io.BytesIO(speech.data), 30)
    assert "yellow folder" in whisper.transcribe(wav, {"language": "en"}, Abort()).text.lower()


def test_speed_shortens_local_speech(piper):
    slow, fast = (piper.speak("Good morning to you all.", {"speed": speed}, Abort()) for speed in (0.5, 2))
    assert pcm.seconds(slow.data) > 1.5 * pcm.seconds(fast.data)


def test_whisper_finds_no_words_in_silence(whisper):
    assert whisper.transcribe(tones([0], 3), {"language": "en"}, Abort()).text == ""


def test_local_speech_stops_when_it_is_aborted(piper):
    abort = Abort()
    abort.fire("cancelled")
    with pytest.raises(Aborted):
        piper.speak("One. Two.", {}, abort)


def test_local_models_name_the_param_that_they_do_not_take(piper, whisper):
    with pytest.raises(ConfigError, match="pitch"):
        piper.speak("Hello", {"pitch": 2}, Abort())
    with pytest.raises(ConfigError, match='no speaker "alloy"'):
        piper.speak("Hello", {"voice": "alloy"}, Abort())
    with pytest.raises(ConfigError, match="klingon"):
        whisper.transcribe(tones([500]), {"language": "klingon"}, Abort())


def test_a_whisper_model_in_ctranslate2s_layout_loads_from_a_folder(whisper):
    from stretto_drivers.audio.whisper_weights import NEEDED

    folder = converted("whisper", [fetch("openai/whisper-tiny", name) for name in NEEDED], pytest.fail)
    driver = open_driver("transcription", ModelConfig(provider="local", model=str(folder)), None)
    assert driver.transcribe(tones([0]), {"language": "en"}, Abort()).used == Metered(seconds=0.5)
