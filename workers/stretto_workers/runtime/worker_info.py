"""What a worker tells the cluster about itself."""

from collections.abc import Mapping, Sequence

from stretto.config import Config
from stretto.definitions import functions, structures
from stretto.definitions.python import PythonWorkflow
from stretto.graph.calls import keywords_of, signature_of
from stretto.graph.catalogue import Alias, WorkerInfo
from stretto.graph.compile import graph_of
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
        version,
        retention=config.retention,
        keywords={name: keywords_of(function) for name, function in functions.registered.copy().items()},
        signatures={
            name: signature_of(functions.find(name)) for name in served & functions.registered.keys()
        },
    )
    return info, {graph.digest: graph.definition for graph in graphs.values()}
