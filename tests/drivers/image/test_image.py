import base64

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.errors import ConfigError, ProviderError, ProviderUnavailable, StrettoError
from stretto_drivers.image.base import ImageRequest
from stretto_drivers.model import Metered, ModelConfig
from stretto_drivers.registry import open_driver
from tests.support.drivers import serving
from tests.support.media import boxed, mask, opened, photo, saved

NOVA = "amazon.nova-canvas-v1:0"
SD3 = "stability.sd3-5-large-v1:0"
IMAGE = base64.b64encode(saved(photo())).decode()


@pytest.fixture
def server():
    for server in serving():
        server.route("/invoke", lambda request: {"images": [IMAGE]})
        yield server


def driver(server, model, **settings):
    where = {"provider": "bedrock", "region": "us-east-1", "base_url": server.origin}
    where = {"base_url": server.url} if model == "gpt" else where
    return open_driver("image", ModelConfig(model=model, **where, **settings), None)


def draw(server, model, operation="generation", alias=None, **fields):
    return driver(server, model, params=alias or {}).draw(ImageRequest(operation, "a fox", **fields), Abort())


def test_openai_gets_the_tasks_params_over_the_aliass_and_reports_tokens(server):
    usage = {"input_tokens": 12, "output_tokens": 4000}
    server.route("/images/generations", lambda request: {"data": [{"b64_json": IMAGE}], "usage": usage})
    reply = draw(server, "gpt", alias={"size": "auto", "quality": "low"}, params={"quality": "high"})
    assert server.requests[0].json == {"model": "gpt", "prompt": "a fox", "size": "auto", "quality": "high"}
    assert (reply.data, reply.used) == (saved(photo()), Metered(12, 4000, images=1))


def test_an_openai_edit_carries_params_as_form_fields(server):
    draw(server, "gpt", "variation", image=saved(photo()), params={"output_compression": 80})
    assert server.requests[0].form["output_compression"] == (None, b"80")


def test_a_link_in_place_of_an_image_is_not_followed(server):
    server.route("/images/generations", lambda request: {"data": [{"url": f"{server.origin}/a.png"}]})
    with pytest.raises(StrettoError, match="b64_json"):
        draw(server, "gpt")
    assert len(server.requests) == 1


@pytest.mark.parametrize(("model", "params"), [("gpt", {"n": 3}), (NOVA, {"numberOfImages": 2})])
def test_images_that_would_be_thrown_away_are_not_ordered(server, model, params):
    with pytest.raises(ProviderError, match="use a MapTask"):
        draw(server, model, params=params)
    assert not server.requests


def test_amazons_params_go_to_the_part_of_the_request_that_takes_them(server):
    params = {"size": "768x512", "seed": 7, "similarityStrength": 0.9}
    draw(server, NOVA, "variation", alias={"quality": "premium"}, image=saved(photo()), params=params)
    body = server.requests[0].json
    settings = {"width": 768, "height": 512, "seed": 7, "quality": "premium", "numberOfImages": 1}
    assert body["imageGenerationConfig"] == settings
    assert body["imageVariationParams"].keys() == {"text", "images", "similarityStrength"}


def test_amazon_is_sent_no_transparency(server):
    image = saved(boxed((0, 0, 0, 0), "blue", "RGBA"))
    draw(server, NOVA, "inpainting", image=image, mask=saved(mask()))
    sent = opened(base64.b64decode(server.requests[0].json["inPaintingParams"]["image"]))
    assert sent.tobytes() == boxed("white", "blue").tobytes()


@pytest.mark.parametrize(
    ("model", "reply", "error", "message"),
    [
        (NOVA, {"images": [], "error": "blocked by our filters"}, ProviderError, "blocked by our filters"),
        (SD3, {"images": [IMAGE], "finish_reasons": ["Filter reason: prompt"]}, ProviderError, "Filter"),
        (SD3, {"finish_reasons": ["Inference error"]}, ProviderUnavailable, "inference error"),
    ],
)
def test_a_filtered_or_failed_image_is_never_a_result(server, model, reply, error, message):
    server.route("/invoke", lambda request: reply)
    with pytest.raises(error, match=message):
        draw(server, model)


def test_a_model_of_no_known_family_can_be_given_one(server):
    with pytest.raises(ConfigError, match="family"):
        driver(server, "a-provisioned-model")
    assert driver(server, "a-provisioned-model", options={"family": "sd3"}).operations == (
        "generation",
        "variation",
    )
