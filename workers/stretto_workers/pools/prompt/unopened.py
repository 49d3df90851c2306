"""In a text, a file prints as a reference. A model that cannot open one would answer without it."""

from typing import Any

from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import MEMORY_NAME
from stretto_memory.values import artifacts_in
from stretto_workers.step.names import handles_in
from stretto_workers.step.step import Step


def refuse_unopened(step: Step, text: str, fix: str, sent: Any = None) -> None:
    """`sent` is a field whose files the model is shown."""
    for handle in handles_in(list(step.seen)) if MEMORY_NAME in text else ():
        if handle.name is not None and repr(handle) in text and handle not in artifacts_in(step.value(sent)):
            raise StrettoError(
                f"a file ({handle.mime}) stands inside this task's text, so the model would get only a reference "
                f"that it cannot open. {fix}"
            )
