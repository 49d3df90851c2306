"""The parts that steps are given. Each is imported on first use, so that a pool loads only what it runs."""

from stretto.services import Services
from stretto_workers.step import registry
from stretto_workers.step.protocols import Memory, Models
from stretto_workers.step.resources import Resources
from stretto_workers.step.step import Step

# The modules of the built-in executors, by the module of their definitions
_EXECUTORS = {
    "stretto.definitions.base": ["tools.functions"],
    "stretto.definitions.code": ["pools.code.tasks"],
    "stretto.definitions.containers": ["pools.containers", "tools.structures"],
    "stretto.definitions.ending": ["pools.ending"],
    "stretto.definitions.media": ["pools.image", "pools.audio"],
    "stretto.definitions.people": ["pools.people.asking", "pools.people.forms"],
    "stretto.definitions.prompt": ["pools.prompt.tasks", "pools.prompt.handoffs"],
    "stretto.definitions.python": ["pools.durable.workflows"],
    "stretto.definitions.retrieval": ["pools.prompt.retrieval"],
    "stretto.definitions.text": ["pools.prompt.text"],
    "stretto.definitions.waiting": ["pools.waiting"],
    "stretto.experiments.definitions": ["pools.experiments"],
    "stretto.tools.arithmetic": ["tools.calculator", "tools.dates"],
    "stretto.tools.code": ["pools.code.interpreter"],
    "stretto.tools.mcp": ["tools.mcp"],
    "stretto.tools.media": ["tools.media"],
    "stretto.tools.memory": ["tools.memory", "tools.files"],
    "stretto.tools.web": ["tools.web", "tools.search"],
    "stretto.tools.workspace": ["tools.workspace", "pools.workspace.calls"],
}


def open_resources(services: Services) -> Resources:
    for definitions, modules in _EXECUTORS.items():
        registry.on_demand[definitions] = [f"stretto_workers.{module}" for module in modules]
    return Resources(services, _models, _memory)


def _models(step: Step) -> Models:
    from stretto_workers.gate.models import GatedModels

    return GatedModels(step)


def _memory(step: Step) -> Memory:
    from stretto_workers.memory.view import StepMemory

    return StepMemory(step)
