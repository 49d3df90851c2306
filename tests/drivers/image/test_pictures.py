import io

import pytest
from PIL import Image

from stretto_drivers.errors import StrettoError
from stretto_drivers.image import pictures
from tests.support.media import INSIDE, SIZE, boxed, mask, opened, photo, saved, where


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
