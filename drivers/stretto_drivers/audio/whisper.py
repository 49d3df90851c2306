"""Transcription by faster-whisper, in the worker's own process."""

from pathlib import Path
from typing import Any

import numpy as np

from stretto_drivers.abort import Abort
from stretto_drivers.audio import pcm
from stretto_drivers.audio.base import Segment, Transcribed
from stretto_drivers.errors import ConfigError
from stretto_drivers.local.files import converted, fetch, list_files
from stretto_drivers.model import Metered, ModelConfig

_OPTIONS = ("device", "device_index", "compute_type", "cpu_threads", "num_workers")


class WhisperTranscription:
    max_seconds = 300.0
    tokens_per_second = 0

    def __init__(self, config: ModelConfig, home: Path) -> None:
        from faster_whisper import WhisperModel  # after `files` has switched off onnxruntime's telemetry

        options = {name: config.options[name] for name in _OPTIONS if name in config.options}
        self._model = WhisperModel(str(_folder(config.model)), **{"compute_type": "int8"} | options)
        self._params = config.params

    def transcribe(
        self, wav: bytes, params: dict[str, Any], abort: Abort, times: bool = False
    ) -> Transcribed:
        # Without the filter, Whisper makes up words for silence.
        given = {"vad_filter": True} | self._params | params
        if "prompt" in given:
            given["initial_prompt"] = given.pop("prompt")
        # As samples, since faster-whisper's own decoder fails with PyAV 19.
        samples = np.frombuffer(pcm.from_wav(wav), "<i2").astype(np.float32) / 2**15
        try:
            segments, _ = self._model.transcribe(samples, **given)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"faster-whisper does not take these `params`: {error}") from None
        found = []
        for segment in segments:
            abort.check()
            found.append(Segment(float(segment.start), float(segment.end), segment.text))
        text = "".join(each.text for each in found)
        return Transcribed(text, Metered(seconds=pcm.seconds(wav)), found if times else [])


def _folder(model: str) -> Path:
    """The model in CTranslate2's layout. One in the Transformers layout is converted, once."""
    from stretto_drivers.audio import whisper_weights

    names = list_files(model)
    if "model.bin" in names:
        for name in names:
            if name.endswith((".json", ".txt")):
                fetch(model, name)
        return fetch(model, "model.bin").parent
    sources = {name: fetch(model, name) for name in whisper_weights.NEEDED}
    return converted(
        "whisper", list(sources.values()), lambda target: whisper_weights.convert(sources, target)
    )
