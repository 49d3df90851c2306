"""The protocols that speech and transcription drivers follow."""

from typing import Any, Protocol

import msgspec

from stretto_drivers.abort import Abort
from stretto_drivers.model import Metered

AUDIO_TYPES = {
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "m4a": "audio/mp4",
    "aac": "audio/aac",
    "ogg": "audio/ogg",
    "opus": "audio/ogg",
    "flac": "audio/flac",
}
RATE = 16_000  # of what is sent for transcription: speech models listen at this rate


class Spoken(msgspec.Struct, frozen=True):
    data: bytes  # a whole audio file
    used: Metered


class Segment(msgspec.Struct, frozen=True):
    start: float  # seconds
    end: float
    text: str


class Transcribed(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str
    used: Metered
    segments: list[Segment] = []


class SpeechDriver(Protocol):
    """One that is billed by the token also has `worst(text) -> Metered`, which a budget reserves."""

    max_characters: int  # in one call

    def speak(self, text: str, params: dict[str, Any], abort: Abort) -> Spoken:
        """Make one call, with no retry. `params` win over the alias's."""


class TranscriptionDriver(Protocol):
    max_seconds: float  # in one call
    tokens_per_second: int  # that a budget reserves each way

    def transcribe(
        self, wav: bytes, params: dict[str, Any], abort: Abort, times: bool = False
    ) -> Transcribed:
        """Make one call, with no retry, for a 16-bit mono WAV file at `RATE`. `times` asks for segments."""
