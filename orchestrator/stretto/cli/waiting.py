"""Commands for runs that wait: approving or rejecting a tool call, and sending a signal."""

import click
import msgspec

from stretto import Run
from stretto.cli.arguments import by_option, local_option, open_client
from stretto.cli.runs import finish
from stretto.errors import AnswerRefused, SignalRefused


def _approval(run: Run, question_id: str | None) -> str:
    ids = [question_id] if question_id else [each.id for each in run.questions() if each.kind == "approval"]
    if len(ids) != 1:
        raise AnswerRefused(
            f"run {run.id} has {len(ids)} open approvals. `stretto status {run.id}` lists them."
        )
    return ids[0]


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("question", required=False)
@by_option
@local_option
def approve(run_id: str, question: str | None, by: str | None, local: bool) -> int:
    """Let a tool be called. The question's id may be left out when only one approval is open."""
    with open_client(local) as client:
        run = client.get(run_id)
        run.approve(_approval(run, question), by=by)
        return finish(run, local, False) if local else 0


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("question", required=False)
@click.option("--reason", default="", help="What the model is told.")
@by_option
@local_option
def reject(run_id: str, question: str | None, reason: str, by: str | None, local: bool) -> int:
    """Refuse a tool call. The question's id may be left out when only one approval is open."""
    with open_client(local) as client:
        run = client.get(run_id)
        run.reject(_approval(run, question), reason, by=by)
        return finish(run, local, False) if local else 0


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("name")
@click.argument("value", default="null")
@click.option("--key", help="Sending again with the same key does nothing.")
@local_option
def signal(run_id: str, name: str, value: str, key: str | None, local: bool) -> int:
    """Send a run the signal NAME. VALUE is JSON. With --local, follow the run too."""
    try:
        data = msgspec.json.decode(value)
    except msgspec.DecodeError as error:
        raise SignalRefused(f"VALUE is not JSON ({error}). Put text in double quotes: '\"paid\"'.") from None
    with open_client(local) as client:
        run = client.get(run_id)
        run.signal(name, data, key)
        return finish(run, local, False) if local else 0
