"""The errors that users meet."""

from collections.abc import Sequence

from stretto_drivers.errors import StrettoError


class DefinitionError(StrettoError):
    """A structure cannot run as it is written. `problems` lists every cause."""

    def __init__(self, problems: str | Sequence[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


class TemplateError(StrettoError):
    """A template could not be rendered with the values at hand."""


class OutputError(StrettoError):
    """A model's reply was refused, cut short, or not what the task asked for."""


class ClusterError(StrettoError):
    """Redis or a local process could not be reached or started."""


class Overloaded(StrettoError):
    """The cluster, or the tenant's share of it, takes no more work just now. Nothing was started."""


class RunDamaged(StrettoError):
    """A run's records cannot be read."""


class RunNotFound(StrettoError):
    """No run has this id, or it has expired."""


class RunFailed(StrettoError):
    """A run ended in failure. `task` is the path of the step that caused it, `kind` its error's class."""

    def __init__(
        self,
        message: str,
        run_id: str = "",
        task: str | None = None,
        kind: str = "",
        traceback: str | None = None,
    ) -> None:
        super().__init__(message)
        self.run_id = run_id
        self.task = task
        self.kind = kind
        self.traceback = traceback  # where the user's code raised it, unless the step is private
        if traceback:
            self.add_note(f"\nOn the worker:\n{traceback.rstrip()}")


class RunCancelled(StrettoError):
    """A run was cancelled."""


class RunTimeout(StrettoError, TimeoutError):
    """A run had not ended when the caller stopped waiting. The run goes on."""


class AnswerRefused(StrettoError):
    """A question is not open, or has another answer already."""


class SignalRefused(StrettoError):
    """A signal does not fit its schema or its limits, or its run has ended."""


class Rejected(StrettoError):
    """A person rejected a tool call, and no model was there to be told."""


class FatalError(StrettoError):
    """A failure that an agent cannot work around: it is never handed to a model as a tool's error."""


class BudgetExceeded(FatalError):
    """A call would take the run past its budget."""


class PrivacyError(StrettoError):
    """Private data was about to reach something that is not trusted."""


class CodeError(StrettoError):
    """A function or inline source raised, or its process ended."""


class TaskTimeout(StrettoError):
    """A step took longer than its `timeout`."""


class WaitTimeout(TaskTimeout, TimeoutError):
    """No signal or answer came within the `timeout` of one wait."""


class StepFailed(CodeError):
    """What a function started through its Context has failed. `task` and `kind` are as on RunFailed."""

    task: str
    kind: str


class Cancelled(BaseException):
    """Raised at a function's open calls by a cancel or a timeout, and in the branches that lose a race."""
