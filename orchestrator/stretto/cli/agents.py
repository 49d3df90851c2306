"""Commands for agents: sending one a message, its workspace, and conversations."""

from pathlib import Path

import click

from stretto.cli.arguments import local_option, open_client

task_option = click.option("--task", help="Which agent is meant, if the run has several.")


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("text")
@task_option
@click.option("--key", help="Sending again with the same key does nothing.")
def send(run_id: str, text: str, task: str | None, key: str | None) -> None:
    """Send a message to a run's agent while it works."""
    with open_client(False) as client:
        client.get(run_id).send(text, task=task, key=key)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@task_option
@local_option
def workspace(run_id: str, folder: Path | None, task: str | None, local: bool) -> None:
    """List the files in a run's workspace, or save them in FOLDER, which must be empty or new."""
    if folder and folder.exists() and any(folder.iterdir()):
        raise click.BadParameter(f"{folder} is not empty. Name a new folder.", param_hint="FOLDER")
    with open_client(local) as client:
        for path, file in client.get(run_id).workspace(task=task).items():
            if folder:
                file.save(folder / path)
            click.echo(f"{file.size:>12,}  {path if path.isprintable() else ascii(path)}")


@click.command()
@click.option("--tenant", help="List this tenant's.")
@local_option
def conversations(tenant: str | None, local: bool) -> None:
    """List the conversations."""
    with open_client(local) as client:
        for name in (client.tenant(tenant) if tenant else client).conversations.list():
            click.echo(name if name.isprintable() else ascii(name))
