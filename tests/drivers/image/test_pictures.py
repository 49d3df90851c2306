import base64
import io

import pytest
from PIL import Image

from stretto_drivers.errors import StrettoError
from stretto_drivers.image import pictures
from tests.support.media import INSIDE, SIZE, boxed, mask, opened, photo, saved, where

# A red rectangle. The library that reads HEIC cannot write it.
HEIC = (
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAX1tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJp"
    "bG9jAAAAAERAAAEAAQAAAAABoQABAAAAAAAAAB4AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAAB"
    "AAAA/WlwcnAAAADdaXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEA"
    "AQAqQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQANAAaAAAAA"
    "FGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBpeGkAAAAAAwgICAAAABhp"
    "cG1hAAAAAAAAAAEAAQWBAgMFhAAAACZtZGF0AAAAGigBrxOA+BDhp//8TSj/+nXPD9PMe/OikM+A"
)


def sideways(image):
    """As a phone saves it: turned, with a tag that says so."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=90)


def read_mask(data):
    return pictures.read_mask(io.BytesIO(data), SIZE)


MASKS = {
    "rgb": saved(mask()),
    "grey": saved(mask().convert("L")),
    "one bit": saved(mask().convert("1")),
    "palette": saved(mask().convert("P")),
    "opaque alpha": saved(mask().convert("RGBA")),
    "16 bit": saved(boxed(60_000, 3000, "I").convert("I;16")),
    "not quite black and white": saved(boxed((235, 240, 230), (20, 10, 30))),
    "cmyk": saved(mask().convert("CMYK"), "TIFF"),
    "sideways": sideways(mask()),
    **{kind: saved(mask(), kind) for kind in ("JPEG", "WEBP", "AVIF", "GIF", "BMP")},
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_is_the_same_however_it_was_saved(kind):
    assert where(read_mask(MASKS[kind]).convert("L"), 255) == INSIDE


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (boxed((0, 0, 0, 0), "white", "RGBA"), "transparent pixels.*inside of the mask white"),
        (Image.new("L", SIZE, 0), "dark all over"),
        (Image.new("L", SIZE, 255), "light all over"),
        (mask().resize((32, 24)), "32x24 pixels and `image` is 64x48"),
    ],
)
def test_a_mask_that_marks_nothing_clearly_is_refused(image, message):
    with pytest.raises(StrettoError, match=message):
        read_mask(saved(image))


@pytest.mark.parametrize("data", [b"", b"%!PS-Adobe-3.0 EPSF", saved(photo())[:90]])
def test_what_is_not_a_whole_image_is_refused(data):
    with pytest.raises(StrettoError, match="`image` is not an image"):
        pictures.read(io.BytesIO(data), "`image`")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 14_000])
def test_too_many_pixels_are_refused(side):
    with pytest.raises(StrettoError, match="more than 80,000,000 pixels"):
        pictures.read(io.BytesIO(saved(Image.new("1", (side, side)), compress_level=1)), "`image`")


def test_a_photo_is_sent_upright_and_without_its_tags():
    sent = opened(pictures.png(pictures.read(io.BytesIO(sideways(photo())), "`image`")))
    assert (sent.size, dict(sent.getexif())) == (SIZE, {})
    assert sent.getpixel((16, 12))[0] > 200


def test_an_image_and_its_mask_are_scaled_down_alike():
    image, small = (opened(pictures.png(each, 800)) for each in (photo(), read_mask(saved(mask()))))
    assert image.size == small.size == (32, 24)
    assert where(small.convert("L"), 255) == {(x // 2, y // 2) for x, y in INSIDE}


def test_a_reply_is_encoded_again_only_for_another_format():
    data = saved(boxed((0, 0, 0, 0), "blue", "RGBA"))
    assert pictures.deliver(data, None) == pictures.deliver(data, "png") == (data, "png")
    jpeg = opened(pictures.deliver(data, "jpg")[0])
    assert jpeg.format == "JPEG"
    assert min(jpeg.getpixel((16, 12))) > 240


def test_a_reply_that_is_no_image_is_an_error():
    with pytest.raises(StrettoError, match="not a PNG"):
        pictures.deliver(b"<html>", None)


def for_chat(data, max_bytes=3_750_000):
    return [opened(each) for each, _ in pictures.for_chat(io.BytesIO(data), "it", max_bytes, 8000)]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(("orientation", "size"), [(1, (2000, 1500)), (6, (1500, 2000))])
def test_a_photo_goes_to_a_chat_upright_at_its_full_size_and_without_its_position(kind, orientation, size):
    exif = Image.Exif()
    exif[274] = orientation
    exif.get_ifd(0x8825).update({1: "N", 2: (52.0, 31.0, 12.0)})
    Image.new("RGB", (2000, 1500), "white").save(out := io.BytesIO(), kind, exif=exif, xmp=b"<gps/>")
    [sent] = for_chat(out.getvalue())
    assert (sent.size, dict(sent.getexif()), "xmp" in sent.info) == (size, {}, False)


def test_a_large_picture_is_made_only_as_much_smaller_as_it_must_be():
    [sent] = for_chat(saved(Image.effect_noise((1000, 1000), 90)), 300_000)
    assert 500 < sent.width < 1000


def test_every_page_goes_to_a_chat_and_an_edit_refuses_several():
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(out := io.BytesIO(), "TIFF", save_all=True, append_images=[second])
    assert [each.getpixel((0, 0)) for each in for_chat(out.getvalue())] == [(255, 0, 0), (0, 0, 255)]
    with pytest.raises(StrettoError, match="2 pages or frames"):
        pictures.read(out, "`image`")


def test_heic_is_read():
    [sent] = for_chat(base64.b64decode(HEIC))
    assert sent.size == (64, 32) and sent.getpixel((5, 5))[0] > 240
