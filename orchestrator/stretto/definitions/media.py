"""Tasks of the image and audio pools."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, ClassVar

from stretto.definitions.base import Rules, Task
from stretto.definitions.fields import Data, PathTemplate, Template, Value, alias
from stretto_drivers.audio.base import AUDIO_TYPES
from stretto_drivers.image.base import IMAGE_TYPES, Operation

ImageAlias = Annotated[str, alias("image")]
SpeechAlias = Annotated[str, alias("speech")]
TranscriptionAlias = Annotated[str, alias("transcription")]

_TEMPLATE = re.compile(r"\{[{%#]")


class MediaTask(Task, frozen=True, kw_only=True):
    """A task whose output is a file, which the client can write when it collects the result."""

    types: ClassVar[dict[str, str]]  # media type by file ending
    gives_artifact: ClassVar[bool] = True

    params: Data = {}
    output_file: PathTemplate | None = None
    output_dir: PathTemplate | None = None

    @property
    def destination(self) -> str:
        return f"{self.output_dir}/" if self.output_dir else self.output_file or ""

    @property
    def name_template(self) -> str:
        return self.destination

    @property
    def named(self) -> bool:
        """The author wrote out the file's whole name."""
        return bool(self.output_file) and not _TEMPLATE.search(self.destination)

    @property
    def folder(self) -> str:
        """The folder that the author wrote out, which nothing a template puts in can leave."""
        written = _TEMPLATE.split(self.destination)[0]
        return written[: max(written.rfind("/"), written.rfind("\\")) + 1]

    def problems(self) -> Iterator[str]:
        ending = PurePosixPath(self.destination).suffix[1:].lower()
        if self.output_file and self.output_dir:
            yield "give `output_file` or `output_dir`, not both."
        elif self.named and ending not in self.types:
            yield (
                f'`output_file` is "{self.output_file}". End it in one of .{", .".join(self.types)}, '
                "or name a folder with `output_dir`."
            )


class ImageTask(MediaTask, frozen=True, kw_only=True):
    default_pool: ClassVar[str] = "image"
    types: ClassVar[dict[str, str]] = IMAGE_TYPES
    operation: ClassVar[Operation]

    model: ImageAlias = "image"
    rules: Rules = ()
    negative_rules: Rules = ()


class PromptImageGenerationTask(ImageTask, frozen=True, tag="prompt_image_generation"):
    """Make an image from `input`."""

    operation: ClassVar[Operation] = "generation"

    input: Template


class VariationImageGenerationTask(ImageTask, frozen=True, tag="variation_image_generation"):
    """Make a variation of `image`."""

    operation: ClassVar[Operation] = "variation"

    input: Template
    image: Value


class InpaintingImageGenerationTask(ImageTask, frozen=True, tag="inpainting_image_generation"):
    """Change `image` inside `mask`: where the mask is white."""

    operation: ClassVar[Operation] = "inpainting"

    input: Template
    image: Value
    mask: Value


class OutpaintingImageGenerationTask(ImageTask, frozen=True, tag="outpainting_image_generation"):
    """Change `image` outside `mask`: where the mask is black."""

    operation: ClassVar[Operation] = "outpainting"

    input: Template
    image: Value
    mask: Value


class TextToSpeechTask(MediaTask, frozen=True, tag="text_to_speech"):
    """Speak `input`, which is text or a document, aloud. The output is an audio artifact."""

    default_pool: ClassVar[str] = "audio"
    types: ClassVar[dict[str, str]] = AUDIO_TYPES

    input: Value
    model: SpeechAlias = "speech"


class AudioTranscriptionTask(Task, frozen=True, tag="audio_transcription"):
    """Write down what is said in `audio`: as text, or with `segments` as a list of {"start", "end", "text"}."""

    default_pool: ClassVar[str] = "audio"
    input_field: ClassVar[str] = "audio"

    audio: Value
    model: TranscriptionAlias = "transcription"
    params: Data = {}
    segments: bool = False
