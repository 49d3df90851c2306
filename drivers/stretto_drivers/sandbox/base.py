"""What a sandbox is, and the limits that all running code has."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from stretto_drivers.abort import Abort
from stretto_drivers.errors import StrettoError

KEPT_OUTPUT_BYTES = 16 * 1024
MAX_OUTPUT_BYTES = 16 * 2**20
HANDLE_FIELDS = ("namespace", "mime", "size", "name")


class CodeFault(StrettoError):
    """Code raised, ended its process, or passed a limit."""


class Job:
    """One run of some code: its limits, and what it has printed so far."""

    def __init__(self, seconds: float, memory_mb: int, abort: Abort) -> None:
        self.seconds = seconds
        self.memory_mb = memory_mb
        self.abort = abort
        self._printed = self._taken = 0
        self._head = self._tail = b""

    def write(self, data: bytes) -> None:
        half = KEPT_OUTPUT_BYTES // 2
        room = half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-half:]
        self._printed += len(data)
        if self._printed > MAX_OUTPUT_BYTES:
            raise CodeFault(
                f"the code printed more than {MAX_OUTPUT_BYTES // 2**20} MiB of output, and was stopped. "
                "Print less, and give large data as the result."
            )

    @property
    def output(self) -> str:
        """Standard output and error together: all of it, or its start and its end."""
        return self._output_from(0)

    def take(self, last: bool) -> str:
        """What has not been taken yet. Until the `last` time, only whole lines of the output's start."""
        head, start = self._head, self._taken
        self._taken = max(start, head.rfind(b"\n") + 1)
        return self._output_from(start) if last else head[start : self._taken].decode(errors="replace")

    def _output_from(self, start: int) -> str:
        dropped = self._printed - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        return (self._head[start:] + gap + self._tail).decode(errors="replace")

    def out_of_time(self) -> CodeFault:
        return CodeFault(
            f"the code timed out after {self.seconds:g} s, and was stopped. "
            "If it needs longer, raise the task's `timeout`, or `code_timeout` in the configuration."
        )

    def out_of_memory(self) -> CodeFault:
        return CodeFault(
            f"the code passed its memory limit of {self.memory_mb:,} MB. "
            "If it needs more, raise `code_memory_mb` in the configuration."
        )


def raised(description: str, line: int | None) -> CodeFault:
    place = f" on line {line}" if line else ""
    return CodeFault(f"the source failed{place}: {description[:2000]}")


class Sandbox(Protocol):
    def run(
        self, source: str, variables: Mapping[str, Any], wanted: Sequence[str], job: Job
    ) -> dict[str, Any]:
        """Run `source` with `variables` as its globals, and give those of `wanted` that it has set.

        An object with `HANDLE_FIELDS` stays outside: the code sees those fields, and can hand it back.
        Raises `CodeFault` or `Aborted`. Safe to call from many threads.
        """
