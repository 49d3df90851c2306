"""How a function has ended, and what that means for its step and for the next execution."""

from stretto.definitions.code import CodeTask
from stretto.durable import failures
from stretto.errors import Cancelled, CodeError, FatalError, PrivacyError, StepFailed
from stretto_drivers.errors import PassingError
from stretto_workers.pools.durable import entries
from stretto_workers.pools.durable.record import Record
from stretto_workers.pools.durable.replay import Replay, Strayed
from stretto_workers.step.pauses import Misfit
from stretto_workers.step.step import Step


def misfit(strayed: Strayed) -> Misfit:
    """Also for a run that is being cancelled, as only code that fits can tell what there is to undo."""
    return Misfit(
        f"the function did not replay as it first ran: {strayed}. Restore its code, or put the change under "
        "`context.changed`. What differs between executions, such as the time, belongs in `context.step`."
    )


class Stopping:
    def __init__(self, step: Step, record: Record) -> None:
        self._step, self._record = step, record
        self.causes: list[str] = []  # the keys of the calls whose errors ended the function
        self.undone: list[str] = []  # the names of the steps that it made as it stopped

    def check(self, replay: Replay, error: BaseException | None) -> None:
        """Raises Strayed if an earlier execution got further."""
        # These are not the code's doing. A plain CodeError is its process's end.
        mishap = isinstance(error, PassingError | FatalError | PrivacyError) or type(error) is CodeError
        if (missed := next(replay.missed(), None)) and not mishap:
            ended = f"raised {type(error).__name__}" if error else "returned"
            raise Strayed(f"it {ended} without making the call to {missed}, which it made before")

    def _note_undone(self) -> None:
        if isinstance(self._step.task, CodeTask):  # an agent goes on after its tool has failed
            self._step.undone += dict.fromkeys(self.undone)

    def cancelled(self, error: BaseException | None) -> None:
        """Raises Cancelled, unless the clean-up has failed. A warm process hands over only an error's name."""
        self._note_undone()
        if error is None or any(type(each).__name__ == "Cancelled" for each in failures.causes(error)):
            raise Cancelled(self._step.waits.cancelled)

    def failed(self, error: BaseException) -> None:
        """So that a retry or a resume makes again the calls that failed."""
        self._note_undone()
        record = self._record
        errors = {key: found for key in self.causes if (found := record.entries[key].error)}
        changed = entries.rewind(record.entries, errors)
        if self._step.undone:  # or after a crash now, the next execution would go on from work that is undone
            record.with_outcome(changed)
        else:
            record.later(changed)
            record.write()
        cause = next((each for each in errors.values() if "task" in each), None)
        if cause and type(error) is StepFailed:  # from a warm process, without the failure's own kind
            raise failures.rebuild(cause)
