"""The embedder that TaskMemory is handed: an alias, behind the step's gate."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from stretto_drivers.embedding.base import CountsTokens, Embedded
from stretto_drivers.model import Metered, ModelConfig
from stretto_drivers.registry import open_driver
from stretto_memory.artifacts import Artifact
from stretto_memory.windows import Window
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.step import Step
from stretto_workers.step.warning import warner


class GatedEmbedder:
    def __init__(
        self, step: Step, alias: str, params: Mapping[str, Any] | None = None, *, journalled: bool = False
    ) -> None:
        """Chunks are `journalled` where no index keeps the progress of an attempt that breaks off."""
        self._step, self.alias, self.journalled = step, alias, journalled
        config = step.models.config(alias)
        self._driver = step.models.driver("embedding", alias)
        if params:
            config = msgspec.structs.replace(config, params={**config.params, **params})
            self._driver = _driver_with_params(msgspec.json.encode(config), step.config.home_path)
        settings = fingerprint(config.base_url, sorted(config.params.items()), sorted(config.options.items()))
        self.model = f"{config.provider}/{config.model}#{settings[:8]}"
        self.chunk_chars: int = self._driver.chunk_chars
        self.max_batch: int = self._driver.max_batch
        self.max_batch_bytes: int = self._driver.max_batch_bytes
        if config.tokens_per_minute:  # a call must fit in a minute's allowance, at a token a byte
            self.max_batch_bytes = min(self.max_batch_bytes, config.tokens_per_minute)

    @functools.cached_property
    def window(self) -> Window:
        if not isinstance(driver := self._driver, CountsTokens):
            return Window.estimated(self.chunk_chars)
        return Window(driver.window_tokens(), 2 * self.chunk_chars, driver.count_tokens)

    def warn(self, message: str) -> None:
        warner(self._step)(message)

    def embed(self, texts: Sequence[str], artifact: Artifact | None) -> list[list[float]]:
        return self.embedded(texts, artifact).vectors

    def embedded(self, texts: Sequence[str], artifact: Artifact | None) -> Embedded:
        return self._step.models.call(
            "embedding",
            self.alias,
            # Never a fallback's driver: its vectors could not be compared with these.
            lambda _: self._driver.embed(texts, self._step.abort),
            worst=Metered(input_tokens=sum(len(text.encode()) for text in texts)),
            key=None if artifact and not self.journalled else fingerprint(self.model, texts),
            reply=Embedded,
            artifacts=[artifact] if artifact else [],
        )


@functools.lru_cache(16)
def _driver_with_params(config: bytes, home: Path) -> Any:
    return open_driver("embedding", msgspec.json.decode(config, type=ModelConfig), home)
