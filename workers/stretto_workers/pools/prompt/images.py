"""A task's `images`, as chat providers take them."""

from typing import Any

from stretto_drivers.chat.base import ImageInput
from stretto_drivers.image import pictures
from stretto_memory.errors import LimitExceeded
from stretto_workers.pools.media_files import opened
from stretto_workers.step.step import Step

# What the strictest provider takes
_MOST_BYTES = 3_750_000
_LONGEST_SIDE = 8000
_MOST_FRAMES = 20

_WHAT = "a file in `images`"


def read_images(step: Step, given: Any) -> tuple[ImageInput, ...]:
    if isinstance(given, list | tuple):
        return tuple(image for part in given for image in read_images(step, part))
    with opened(step, given, "images") as stream:
        if (count := pictures.count(stream, _WHAT)) > _MOST_FRAMES:
            raise LimitExceeded(
                f"{_WHAT} has {count:,} pages or frames, and may have {_MOST_FRAMES}. Split it."
            )
        return tuple(
            ImageInput(*each) for each in pictures.for_chat(stream, _WHAT, _MOST_BYTES, _LONGEST_SIDE)
        )
