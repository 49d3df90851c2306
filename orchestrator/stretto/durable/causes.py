"""Which calls' errors ended a function, and which steps it made on their account, and so may have undone work."""

import asyncio
from typing import NamedTuple

from stretto.durable import failures
from stretto.durable.branches import Branch
from stretto.errors import Cancelled


class _Raised(NamedTuple):
    number: int
    branch: Branch
    error: BaseException
    after: int  # how many calls had begun by then


class _Made(NamedTuple):
    number: int
    branch: Branch
    name: str
    handling: BaseException | None


class Causes:
    def __init__(self) -> None:
        self._raised: list[_Raised] = []
        self._made: list[_Made] = []

    def raised(self, number: int, branch: Branch, error: BaseException) -> None:
        self._raised.append(_Raised(number, branch, error, branch.tree.begun))

    def made(self, number: int, branch: Branch, name: str) -> None:
        self._made.append(_Made(number, branch, name, branch.error()))

    def of(self, error: BaseException | None) -> tuple[list[int], list[str]]:
        """The numbers of those calls, and the names of those steps."""
        errors = {id(each) for each in failures.causes(error)} if error else set()
        causes = [each for each in self._raised if id(each.error) in errors]
        numbers = {each.number for each in causes}
        # A group that fails cancels its other tasks, and they clean up without seeing the error.
        last = max((each.number for each in self._made if each.handling is None), default=0)

        def undoes(step: _Made) -> bool:
            cancelled = isinstance(step.handling, asyncio.CancelledError | Cancelled)
            if id(step.handling) in errors or (cancelled and step.number > last):
                return True
            return bool(causes) and step.number not in numbers and _follows(step, causes[0])

        return sorted(numbers), [step.name for step in self._made if error and undoes(step)]


def _follows(step: _Made, cause: _Raised) -> bool:
    """Not a step of a branch that was under way beside the error, and only went on with its own work."""
    told = step.handling is not None or step.branch in cause.branch.lineage()
    return step.number > cause.after and (
        told or any(each.born > cause.after for each in step.branch.lineage())
    )
