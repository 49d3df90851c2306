"""Speech from ElevenLabs."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from stretto_drivers.abort import Abort
from stretto_drivers.audio import pcm
from stretto_drivers.audio.base import Spoken
from stretto_drivers.clients.failures import read_key, status_error, unintelligible
from stretto_drivers.clients.http import HttpClient, host_of
from stretto_drivers.errors import ConfigError
from stretto_drivers.model import Metered, ModelConfig

_ADDRESS = "https://api.elevenlabs.io"
_IN_QUERY = ("output_format", "enable_logging")
_FORMATS = ("mp3", "opus", "wav", "pcm")


class ElevenLabsSpeech:
    max_characters = 3000  # which each of its models takes

    def __init__(self, config: ModelConfig, home: Path) -> None:
        self._config = config
        official = f".{host_of(config.base_url or _ADDRESS)}".endswith(".elevenlabs.io")
        variable = config.api_key_env or ("ELEVENLABS_API_KEY" if official else None)
        self._key = read_key(variable) if variable else ""
        url = (config.base_url or _ADDRESS).rstrip("/").removesuffix("/v1") + "/v1/text-to-speech"
        self._client = HttpClient(
            config, url, {"xi-api-key": self._key or "none", "Accept": "*/*"}, self._key
        )

    def speak(self, text: str, params: dict[str, Any], abort: Abort) -> Spoken:
        body = self._config.params | params
        voice = str(body.pop("voice", "")).strip(". ")
        if not voice:
            raise ConfigError(
                'ElevenLabs needs a voice\'s id. Add params = {voice = "..."} to the alias or the task.'
            )
        query = {"output_format": "mp3_44100_128"} | {
            name: body.pop(name) for name in _IN_QUERY if name in body
        }
        codec, _, rate = str(query["output_format"]).partition("_")
        if codec not in _FORMATS or (codec == "pcm" and not rate.isdecimal()):
            raise ConfigError(
                f'write `output_format` like "mp3_44100_128", with one of: {", ".join(_FORMATS)}.'
            )
        if "speed" in body:
            body["voice_settings"] = body.get("voice_settings", {}) | {"speed": body.pop("speed")}
        body |= {"model_id": self._config.model, "text": text}
        words = {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in query.items()
        }
        response = self._client.exchange("POST", f"/{quote(voice, safe='')}?{urlencode(words)}", body, abort)
        if not response.ok:
            said = response.content.decode(errors="replace")
            status = 402 if "quota_exceeded" in said else response.status  # it comes as 401
            raise status_error(self._client.who, status, said, response.headers, self._key)
        if not response.content or "json" in response.headers.get("content-type", ""):
            raise unintelligible(self._client.who, "it holds no audio")
        data = pcm.to_wav(response.content, int(rate)) if codec == "pcm" else response.content
        return Spoken(data, Metered(characters=len(text)))
