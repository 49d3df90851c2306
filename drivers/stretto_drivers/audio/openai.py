"""Speech and transcription from OpenAI, and from servers that speak its protocol."""

from pathlib import Path
from typing import Any

import msgspec

from stretto_drivers.abort import Abort
from stretto_drivers.audio import pcm
from stretto_drivers.audio.base import Segment, SpeechDriver, Spoken, Transcribed
from stretto_drivers.clients.openai import OpenAIClient
from stretto_drivers.errors import ProviderError
from stretto_drivers.model import Metered, ModelConfig

_PCM_RATE = 24_000
_ENDED = (
    'The models of OpenAI\'s speech endpoint end on 2027-01-06. Name one such as "gpt-realtime-2.1-mini".'
)


class _Usage(msgspec.Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


class _Transcript(msgspec.Struct):
    text: str
    usage: _Usage | None = None
    segments: list[Segment] | None = None


def open_speech(config: ModelConfig, home: Path) -> SpeechDriver:
    if config.speaks_realtime:
        from stretto_drivers.audio.realtime import RealtimeSpeech

        return RealtimeSpeech(config)
    return OpenAISpeech(config, home)


class OpenAISpeech:
    max_characters = 3000  # under the limit of 4096, so that Polly can be the fallback

    def __init__(self, config: ModelConfig, home: Path) -> None:
        self._config = config
        self._client = OpenAIClient(config)

    def speak(self, text: str, params: dict[str, Any], abort: Abort) -> Spoken:
        body = {"voice": "alloy"} | self._config.params | params
        body |= {"model": self._config.model, "input": text}
        accept = {"Accept": "application/octet-stream"}
        try:
            data = self._client.send("POST", "/audio/speech", body, abort, headers=accept).content
        except ProviderError as error:
            if self._client.official and error.status in (404, 410):
                raise ProviderError(f"{error} {_ENDED}") from None
            raise
        if body.get("response_format") == "pcm":
            data = pcm.to_wav(data, _PCM_RATE)
        return Spoken(data, Metered(characters=len(text)))


class OpenAITranscription:
    max_seconds = 300.0  # 9.6 MB, well under the limit of 25 MB and the models' limits on output
    tokens_per_second = 20

    def __init__(self, config: ModelConfig, home: Path) -> None:
        self._config = config
        self._client = OpenAIClient(config)

    def transcribe(
        self, wav: bytes, params: dict[str, Any], abort: Abort, times: bool = False
    ) -> Transcribed:
        timed = {"response_format": "verbose_json"} if times else {}
        body = timed | self._config.params | params | {"model": self._config.model}
        if not str(body.get("response_format", "json")).endswith("json"):
            raise ProviderError('a transcription is plain text. Take "response_format" out of `params`.')
        files = [("file", ("audio.wav", wav, "audio/wav"))]
        reply = self._client.upload("/audio/transcriptions", body, files, _Transcript, abort)
        usage = reply.usage or _Usage()
        seconds = usage.seconds or pcm.seconds(wav)
        used = Metered(usage.input_tokens, usage.output_tokens, seconds=seconds)
        return Transcribed(reply.text, used, (times and reply.segments) or [])
