"""The image tasks."""

from typing import Any

from stretto.definitions import media
from stretto_drivers.errors import ConfigError, StrettoError
from stretto_drivers.image import pictures
from stretto_drivers.image.base import IMAGE_TYPES, ImageDriver, ImageRequest
from stretto_drivers.model import Metered
from stretto_memory.artifacts import Artifact
from stretto_memory.values import artifacts_in
from stretto_workers.pools.media_files import Naming, Stored, opened
from stretto_workers.pools.prompt.instructions import rule_lines
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.registry import executes
from stretto_workers.step.step import Step


@executes(
    media.PromptImageGenerationTask,
    media.VariationImageGenerationTask,
    media.InpaintingImageGenerationTask,
    media.OutpaintingImageGenerationTask,
)
def draw(task: media.ImageTask, step: Step) -> Artifact:
    chosen = _able(step.models.driver("image", task.model), task)
    if not step.input.strip():
        raise StrettoError("`input` is empty. Describe the image.")
    naming = Naming(task, step)
    given = {name: step.value(getattr(task, name)) for name in ("image", "mask") if hasattr(task, name)}
    request = ImageRequest(
        task.operation,
        "\n".join([step.input, *rule_lines(task.rules)]),
        "\n".join(rule_lines(task.negative_rules)),
        params=dict(task.params),
        **_read(step, given, chosen.max_pixels),
    )

    def invoke(driver: ImageDriver) -> Stored:
        reply = _able(driver, task).draw(request, step.abort)  # it may be a fallback's driver
        data, ending = pictures.deliver(reply.data, naming.ending)
        return Stored(step.store(data, IMAGE_TYPES[ending]), ending, reply.used)

    each = chosen.tokens_per_image
    words = len((request.prompt + request.negative_prompt).encode()) if each else 0
    stored = step.models.call(
        "image",
        task.model,
        invoke,
        worst=Metered(words + each * len(given), each, images=1),
        key=fingerprint(request, naming.ending),
        reply=Stored,
        artifacts=list(artifacts_in(given)),
    )
    return naming.of(stored.artifact, stored.ending)


def _able(driver: ImageDriver, task: media.ImageTask) -> ImageDriver:
    if task.operation not in driver.operations:
        raise ConfigError(
            f'model "{task.model}" offers {" and ".join(driver.operations)}, but not {task.operation}. '
            "Give the task the alias of a model that does."
        )
    return driver


def _read(step: Step, given: dict[str, Any], max_pixels: int) -> dict[str, bytes]:
    read = {}
    if "image" in given:
        with opened(step, given["image"], "image") as stream:
            read["image"] = pictures.read(stream, "`image`")
    if "mask" in given:
        with opened(step, given["mask"], "mask") as stream:
            read["mask"] = pictures.read_mask(stream, read["image"].size)
    return {name: pictures.png(picture, max_pixels) for name, picture in read.items()}
