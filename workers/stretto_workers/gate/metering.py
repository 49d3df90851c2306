"""How much a model can have written of a stream that ended before it told its usage."""

import time
from typing import Any

from stretto_workers.step.protocols import TextSink

UNSEEN_RATE = 500  # tokens a second, at which a silent model is taken to think or to write a tool call
_SILENCE = 1  # seconds between two pieces of text, from which it may have done so


class Meter:
    """Passes a reply's text on, and counts it. Implements TextSink."""

    def __init__(self, sink: TextSink) -> None:
        self._sink = sink
        self.bytes = 0  # no tokenizer makes more than a token of each
        self._silent = 0.0
        self._last = time.monotonic()

    def __call__(self, text: str) -> None:
        now = time.monotonic()
        if now - self._last > _SILENCE or not self.bytes:
            self._silent += now - self._last
        self._last, self.bytes = now, self.bytes + len(text.encode())
        self._sink(text)

    def restart(self) -> None:
        self._sink.restart()

    def take(self) -> dict[str, Any] | None:
        return self._sink.take()

    def most_tokens(self) -> int:
        return self.bytes + round(UNSEEN_RATE * (self._silent + time.monotonic() - self._last))
