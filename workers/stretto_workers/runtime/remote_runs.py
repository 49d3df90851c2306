"""The chore that cancels a run on a remote once the step that started it has stopped, for whatever reason."""

import contextlib
from collections.abc import Callable

import structlog

from stretto.ledger.runs.remotes import RemoteRun
from stretto.ledger.schema.states import LIVE
from stretto_drivers.errors import ConfigError, StrettoError
from stretto_workers.step.resources import Resources

INTERVAL = 1


def chores(resources: Resources) -> list[Callable[[], float]]:
    def cancel_remote_runs() -> float:
        _cancel_abandoned(resources)
        return INTERVAL

    return [cancel_remote_runs] if resources.config.remotes else []


def _cancel_abandoned(resources: Resources) -> None:
    from stretto_workers.pools.remote.api import Connections, RemoteApi, RemoteAway  # most clusters have none
    from stretto_workers.pools.remote.calls import TAG

    ledger, apis = resources.services.ledger, {}
    for name in resources.config.remotes:
        with contextlib.suppress(ConfigError):  # its key is on other workers
            api = RemoteApi(resources.config, name, resources.shared(Connections))
            if ledger.locks.first_in(f"remote:{name}", INTERVAL):
                apis[name] = api
    by_run: dict[str, list[RemoteRun]] = {}
    for entry in ledger.remote_runs.abandoned() if apis else ():
        by_run.setdefault(entry.run, []).append(entry)
    for run_id, entries in by_run.items():
        steps = ledger.runs.steps(run_id, [entry.path for entry in entries])
        for entry in entries:
            if entry.path in steps and steps[entry.path].state in LIVE:  # it has been resumed
                ledger.remote_runs.add(entry)
                continue
            if entry.remote not in apis:
                continue
            try:
                for run in apis[entry.remote].json("GET", "/runs", params={"tag": f"{TAG}={entry.key}"}):
                    apis[entry.remote].json("POST", f"/runs/{run['id']}/cancel")
            except RemoteAway:
                del apis[entry.remote]
                continue
            except StrettoError as error:
                structlog.get_logger().warning("a remote run was not cancelled", run=run_id, error=str(error))
            ledger.remote_runs.remove(entry)
