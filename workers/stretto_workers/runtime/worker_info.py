"""What a worker tells the cluster about itself."""

import secrets
from collections.abc import Mapping, Sequence

import filelock

from stretto.config import Config
from stretto.definitions import functions, structures
from stretto.definitions.python import PythonWorkflow
from stretto.graph.calls import keywords_of, signature_of
from stretto.graph.catalogue import Alias, Catalogue, WorkerInfo
from stretto.graph.compile import graph_of
from stretto_drivers.errors import ConfigError
from stretto_drivers.model import ModelConfig


def describe_worker(
    config: Config,
    name: str,
    pools: Sequence[str],
    concurrency: int,
    models: Mapping[str, ModelConfig],
    version: str,
) -> tuple[WorkerInfo, dict[str, bytes]]:
    """The worker's entry, and the definitions of the registered structures by digest."""
    graphs = {known_as: graph_of(structure) for known_as, structure in structures.registered.items()}
    served = {
        str(each.function) for each in structures.registered.values() if isinstance(each, PythonWorkflow)
    }
    info = WorkerInfo(
        name,
        list(pools),
        concurrency,
        {alias: Alias.of(model) for alias, model in models.items()},
        sorted(functions.registered),
        {known_as: graph.digest for known_as, graph in graphs.items()},
        "" if config.blob_url and config.qdrant_url else _home_id(config),
        version,
        retention=config.retention,
        keywords={name: keywords_of(function) for name, function in functions.registered.copy().items()},
        signatures={
            name: signature_of(functions.find(name)) for name in served & functions.registered.keys()
        },
    )
    return info, {graph.digest: graph.definition for graph in graphs.values()}


def _home_id(config: Config) -> str:
    """A path cannot tell two hosts' folders apart, nor that two mounts are one. A mark inside can."""
    mark = config.home_path / "store-id"
    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(mark.with_suffix(".lock")):
            if not mark.exists():
                mark.write_text(secrets.token_hex(8))
            return mark.read_text()
    except OSError as error:
        raise ConfigError(
            f"cannot write to {config.home}: {error.strerror}. Set `home` to another folder."
        ) from None


def check_store(info: WorkerInfo, catalogue: Catalogue, config: Config) -> None:
    for other in catalogue.workers:
        if other.store != info.store:
            raise ConfigError(
                f"the worker {other.name} does not keep its memory where this one would (home is {config.home}), "
                "so neither could read what the other stores. Give every worker the same `home` folder, "
                "or set the same `blob_url` and `qdrant_url` on all of them."
            )
