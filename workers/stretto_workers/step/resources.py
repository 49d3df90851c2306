"""What the steps of one process share."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from stretto.cluster import log
from stretto.services import Services
from stretto_drivers.registry import with_defaults
from stretto_workers.step.names import Containers
from stretto_workers.step.protocols import Memory, Models

T = TypeVar("T")


class Resources:
    def __init__(
        self, services: Services, open_models: Callable[[Any], Models], open_memory: Callable[[Any], Memory]
    ) -> None:
        """`open_models` and `open_memory` are called with a step, when it first needs them."""
        self.services = services
        self.config = services.config
        self.aliases = with_defaults(self.config.models)
        self.scrub = log.scrubber(self.config)
        self.containers = Containers(services)
        self.inline = False  # the workers are threads of the user's own process
        self.open_models = open_models
        self.open_memory = open_memory
        self._shared: dict[Callable[[Resources], Any], Any] = {}
        self._sharing = threading.RLock()

    def shared(self, make: Callable[["Resources"], T]) -> T:
        """The one `make(resources)`, built on first use. If it has `close`, stopping the worker calls it."""
        if make not in self._shared:
            with self._sharing:
                if make not in self._shared:
                    self._shared[make] = make(self)
        found: T = self._shared[make]
        return found

    def close(self) -> None:
        for resource in self._shared.values():
            if hasattr(resource, "close"):
                resource.close()
