"""Reading users' images and masks, and converting them."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pi_heif
from PIL import Image, ImageOps

from stretto_drivers.errors import StrettoError
from stretto_drivers.image.base import IMAGE_TYPES, ImageRequest

MAX_PIXELS = 80_000_000
READABLE = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "HEIF")
_UNREADABLE = (OSError, SyntaxError, ValueError, EOFError)
# What says how to draw an image, and nothing of who took it or where
_UNTELLING = {
    *("jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi", "progressive", "progression", "adobe"),
    *("adobe_transform", "gamma", "srgb", "chromaticity", "transparency", "interlace", "aspect"),
    *("loop", "background", "timestamp", "duration"),
}

pi_heif.register_heif_opener()


@contextmanager
def _opened(source: IO[bytes], what: str) -> Iterator[Image.Image]:
    source.seek(0)
    try:
        yield Image.open(source, formats=READABLE)
    except Image.DecompressionBombError:
        raise _too_large(what) from None
    except _UNREADABLE:
        raise StrettoError(
            f"{what} is not an image that can be read, or is damaged. Save it as PNG, JPEG or WebP."
        ) from None


def _too_large(what: str) -> StrettoError:
    return StrettoError(f"{what} has more than {MAX_PIXELS:,} pixels. Scale it down.")


def count(source: IO[bytes], what: str) -> int:
    """Its pages or frames. A phone's JPEG holds previews and depth maps too, which are not."""
    with _opened(source, what) as opened:
        return 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)


def frames(source: IO[bytes], what: str) -> Iterator[Image.Image]:
    """Each upright and with no tags, as RGB or, if any of it is transparent, as RGBA."""
    total = count(source, what)
    with _opened(source, what) as opened:
        for number in range(total):
            opened.seek(number)
            if opened.width * opened.height > MAX_PIXELS:
                raise _too_large(what)
            image = _in_colour(ImageOps.exif_transpose(opened))
            image.info = {}
            yield image


def _in_colour(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = image.convert("I").point(lambda value: value / 257)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            return image
    return image.convert("RGB")


def read(source: IO[bytes], what: str) -> Image.Image:
    """The only frame."""
    if (total := count(source, what)) > 1:
        raise StrettoError(
            f"{what} has {total:,} pages or frames, and one is needed. Save that one by itself."
        )
    return next(frames(source, what))


def for_chat(source: IO[bytes], what: str, max_bytes: int, max_side: int) -> Iterator[tuple[bytes, str]]:
    """Each frame with its MIME type: upright, with no tags, and as large as the limits allow."""
    with _opened(source, what) as original:
        lossless = original.format in ("PNG", "GIF", "BMP", "TIFF")
    alone = count(source, what) == 1
    source.seek(0)
    data = source.read(max_bytes + 1)
    for image in frames(source, what):
        as_it_is = alone and len(data) <= max_bytes and max(image.size) <= max_side and _if_plain(data)
        yield (data, as_it_is) if as_it_is else _within(image, lossless, max_bytes, max_side)


def _if_plain(data: bytes) -> str | None:
    """The type of a file that every provider takes as it is."""
    image = Image.open(io.BytesIO(data), formats=READABLE)
    image.load()  # a PNG may have tags after its pixels
    extras = {name for name, _ in getattr(image, "applist", ())} - {"APP0", "APP14"}
    plain = image.format in ("PNG", "JPEG", "WEBP") and image.info.keys() <= _UNTELLING and not extras
    return image.get_format_mimetype() if plain else None


def _within(image: Image.Image, lossless: bool, max_bytes: int, max_side: int) -> tuple[bytes, str]:
    image.thumbnail((max_side, max_side))
    if (lossless or image.mode == "RGBA") and len(data := _encode(image, "PNG")) <= max_bytes:
        return data, "image/png"
    image = opaque(image) if image.mode == "RGBA" else image
    while len(data := _encode(image, "JPEG", quality=90)) > max_bytes:
        scale = 0.95 * math.sqrt(max_bytes / len(data))
        image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    return data, "image/jpeg"


def read_mask(source: IO[bytes], size: tuple[int, int]) -> Image.Image:
    """A user's mask, where white is the inside, in pure black and white."""
    convention = "Paint the inside of the mask white, and the outside black."
    mask = read(source, "`mask`")
    if mask.size != size:
        raise StrettoError(
            f"`mask` is {mask.width}x{mask.height} pixels and `image` is {size[0]}x{size[1]}. "
            "Make them the same size."
        )
    if mask.mode == "RGBA":
        raise StrettoError(f"`mask` has transparent pixels, which could mean either side. {convention}")
    mask = mask.convert("L").convert("1", dither=Image.Dither.NONE)
    darkest, lightest = mask.getextrema()
    if darkest == lightest:
        raise StrettoError(f"`mask` is {'light' if darkest else 'dark'} all over. {convention}")
    return mask


def png(image: Image.Image, max_pixels: int = MAX_PIXELS) -> bytes:
    """As a PNG file, scaled down to `max_pixels` if it has more. A mask stays black and white."""
    scale = math.sqrt(max_pixels / (image.width * image.height))
    if scale < 1:
        image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    return _encode(image, "PNG")


def opaque(image: Image.Image) -> Image.Image:
    """The image on a white background, with no transparency."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def inside(request: ImageRequest) -> Image.Image:
    """The request's mask in greyscale. White marks the area inside it."""
    return Image.open(io.BytesIO(request.mask)).convert("L")


def changing(request: ImageRequest) -> Image.Image:
    """White where the request's image is to change."""
    return inside(request) if request.operation == "inpainting" else ImageOps.invert(inside(request))


def deliver(data: bytes, ending: str | None) -> tuple[bytes, str]:
    """A model's image in the format of `ending`, or else in its own, and that format's ending.

    It is encoded again only if the two differ, so a provider's provenance marks are kept.
    """
    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP", "GIF"))
        image.load()
    except _UNREADABLE:
        raise StrettoError(
            "the model's reply is not a PNG, JPEG, WebP or GIF image. Check `params` and `base_url`."
        ) from None
    ending = ending or next(
        (name for name, mime in IMAGE_TYPES.items() if mime == image.get_format_mimetype()), "png"
    )
    mime = IMAGE_TYPES[ending]
    if mime == image.get_format_mimetype():
        return data, ending
    return _encode(opaque(image) if mime == "image/jpeg" else image, mime.removeprefix("image/")), ending


def _encode(image: Image.Image, kind: str, quality: int = 95) -> bytes:
    out = io.BytesIO()
    image.save(out, kind, quality=quality, icc_profile=None)
    return out.getvalue()
