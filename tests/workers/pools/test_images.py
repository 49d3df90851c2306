import base64
import random

import pytest
from PIL import Image

from stretto import (
    BranchTask,
    Budget,
    DefinitionError,
    File,
    Flow,
    InpaintingImageGenerationTask,
    MapTask,
    OutpaintingImageGenerationTask,
    Pipeline,
    PromptImageGenerationTask,
    Ruleset,
    RunFailed,
    StrettoError,
    StructureRunTask,
    TaskGroup,
    VariationImageGenerationTask,
    Workflow,
)
from tests.support.cluster import Cluster, aliases
from tests.support.media import INSIDE, OUTSIDE, SIZE, mask, opened, photo, saved, where

pytestmark = pytest.mark.slow

BEDROCK = {
    "nova": "amazon.nova-canvas-v1:0",
    "sd3": "stability.sd3-5-large-v1:0",
    "core": "stability.stable-image-core-v1:1",
    "inpaint": "us.stability.stable-image-inpaint-v1:0",
}
RULES = {"rules": ["in oils", Ruleset("light", ["at dusk"])], "negative_rules": ["text"]}
PROMPT = "a fox\nin oils\nat dusk"
EDITS = [(InpaintingImageGenerationTask, INSIDE), (OutpaintingImageGenerationTask, OUTSIDE)]


def picture_of(prompt):
    """Another picture for each prompt."""
    return saved(Image.frombytes("RGB", (8, 8), random.Random(prompt).randbytes(192)))


def text(data):
    return base64.b64encode(data).decode()


def decoded(text):
    return opened(base64.b64decode(text))


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    provider.route("/invoke", lambda request: {"images": [text(picture_of("bedrock"))]})
    provider.route(
        "/images/generations",
        lambda request: {"data": [{"b64_json": text(picture_of(request.json["prompt"]))}]},
    )
    where = {"provider": "bedrock", "region": "us-east-1", "base_url": provider.origin}
    models = aliases(provider) | {alias: {"model": model, **where} for alias, model in BEDROCK.items()}
    models["image"]["price_per_image"] = 0.04
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    with Cluster(tmp_path_factory.mktemp("home"), env=keys, models=models) as running:
        yield running.pools("image")


@pytest.fixture
def send(client, provider, tmp_path):
    """Runs one task on the photo and the mask, and gives the one request that it made."""
    photo().save(tmp_path / "photo.bmp")
    mask().save(tmp_path / "mask.JPG")
    inputs = {"image": File(tmp_path / "photo.bmp"), "mask": File(tmp_path / "mask.JPG")}
    provider.requests.clear()

    def send(kind, model, **fields):
        files = {name: f"{{{{ inputs.{name} }}}}" for name in inputs if name in kind.__struct_fields__}
        task = kind("art", "a fox", model=model, **RULES | files | fields)
        result = client.run(Workflow("one", [task]), inputs)
        assert (result.mime, opened(result.read()).format) == ("image/png", "PNG")
        [request] = provider.requests
        return request

    return send


def test_generation_on_openai(send):
    request = send(PromptImageGenerationTask, "image", params={"size": "1024x1024"})
    assert request.json == {"model": "image", "prompt": f"{PROMPT}\n\nAvoid:\ntext", "size": "1024x1024"}


def test_a_variation_on_openai_is_an_edit_without_a_mask(send):
    request = send(VariationImageGenerationTask, "image")
    assert (request.path, request.form.keys()) == ("/v1/images/edits", {"model", "prompt", "image"})
    assert opened(request.form["image"][1]).tobytes() == photo().tobytes()


@pytest.mark.parametrize(("kind", "changed"), EDITS)
def test_openais_mask_is_transparent_where_the_image_changes(send, kind, changed):
    form = send(kind, "image").form
    sent = opened(form["mask"][1])
    assert (form["mask"][0], sent.format, sent.size) == ("mask.png", "PNG", SIZE)
    assert where(sent.getchannel("A"), 0) == changed
    assert where(sent.getchannel("A"), 255) == (INSIDE | OUTSIDE) - changed
    assert opened(form["image"][1]).tobytes() == photo().tobytes()


def test_generation_on_amazons_models(send):
    request = send(PromptImageGenerationTask, "nova")
    assert request.path == f"/model/{BEDROCK['nova']}/invoke"
    assert request.json == {
        "taskType": "TEXT_IMAGE",
        "textToImageParams": {"text": PROMPT, "negativeText": "text"},
        "imageGenerationConfig": {"numberOfImages": 1},
    }


def test_a_variation_on_amazons_models(send):
    body = send(VariationImageGenerationTask, "nova").json
    [image] = body["imageVariationParams"]["images"]
    assert (body["taskType"], decoded(image).tobytes()) == ("IMAGE_VARIATION", photo().tobytes())


@pytest.mark.parametrize(
    ("kind", "task_type", "field"),
    [
        (InpaintingImageGenerationTask, "INPAINTING", "inPaintingParams"),
        (OutpaintingImageGenerationTask, "OUTPAINTING", "outPaintingParams"),
    ],
)
def test_amazons_mask_is_pure_black_inside_and_pure_white_outside(send, kind, task_type, field):
    body = send(kind, "nova").json
    sent = decoded(body[field]["maskImage"])
    assert (body["taskType"], decoded(body[field]["image"]).tobytes()) == (task_type, photo().tobytes())
    assert (where(sent, (0, 0, 0)), where(sent, (255, 255, 255))) == (INSIDE, OUTSIDE)


@pytest.mark.parametrize("model", ["sd3", "core"])
def test_generation_on_stabilitys_models(send, model):
    assert send(PromptImageGenerationTask, model).json == {"prompt": PROMPT, "negative_prompt": "text"}


def test_a_variation_on_stabilitys_models(send):
    body = send(VariationImageGenerationTask, "sd3", params={"strength": 0.4}).json
    assert (body["mode"], body["strength"]) == ("image-to-image", 0.4)
    assert decoded(body["image"]).tobytes() == photo().tobytes()


@pytest.mark.parametrize(("kind", "changed"), EDITS)
def test_stabilitys_mask_is_white_where_the_image_changes(send, kind, changed):
    sent = decoded(send(kind, "inpaint").json["mask"])
    assert (where(sent, 255), where(sent, 0)) == (changed, (INSIDE | OUTSIDE) - changed)


@pytest.mark.parametrize(
    ("kind", "model", "fields", "message"),
    [
        (InpaintingImageGenerationTask, "sd3", {}, "offers generation and variation, but not inpainting"),
        (VariationImageGenerationTask, "core", {}, "but not variation"),
        (PromptImageGenerationTask, "inpaint", {}, "but not generation"),
        (VariationImageGenerationTask, "image", {"image": "photo.png"}, r"put File\(path\) in the inputs"),
        (InpaintingImageGenerationTask, "image", {"mask": "{{ inputs.image }}"}, "dark all over"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(send, provider, kind, model, fields, message):
    with pytest.raises(RunFailed, match=message):
        send(kind, model, **fields)
    assert not provider.requests


def test_no_image_passes_through_redis(cluster, client):
    made = PromptImageGenerationTask("made", "a secret garden")
    again = VariationImageGenerationTask("again", "in snow", image="{{ made }}")
    with cluster.redis.monitor() as monitor:
        run = client.submit(Workflow("two", [made, again]))
        run.result()
        cluster.redis.echo("the end")
        commands = "".join(iter(lambda: monitor.next_command()["command"], "ECHO the end"))
    assert b"IDAT" in run.outputs()["made"].read()
    assert "journal:made" in commands
    assert "IDAT" not in commands


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The client's working directory, which is not the worker's."""
    (tmp_path / "client").mkdir()
    monkeypatch.chdir(tmp_path / "client")
    return tmp_path / "client"


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def each(items, **fields):
    task = PromptImageGenerationTask("art", "picture {{ index }}", **fields)
    return Workflow("each", [MapTask("all", over=items, task=task)])


def test_images_are_priced_and_held_to_a_budget(client, provider):
    provider.requests.clear()
    tasks = [PromptImageGenerationTask(name, name) for name in "abc"]
    run = client.submit(Pipeline("three", tasks), budget=Budget(dollars=0.1))
    with pytest.raises(RunFailed, match="budget"):
        run.result()
    assert (len(provider.requests), run.usage().dollars) == (2, pytest.approx(0.08))


def test_output_file_is_written_when_the_result_is_collected_in_the_format_of_its_name(client, folder):
    run = client.submit(Workflow("one", [PromptImageGenerationTask("art", "a", output_file="out/a.JPG")]))
    list(run.events())
    assert not files(folder)
    result = client.get(run.id).result()
    assert files(folder) == {"out/a.JPG": result.read()}
    assert (result.mime, opened(result.read()).format) == ("image/jpeg", "JPEG")


def test_a_name_written_out_in_full_replaces_the_file_of_an_earlier_run(client, folder):
    for prompt in ("old", "new"):
        client.run(Workflow("one", [PromptImageGenerationTask("art", prompt, output_file="a.png")]))
    assert files(folder) == {"a.png": picture_of("new")}


def test_outputs_that_want_one_name_are_numbered_in_order_and_only_once(client, folder):
    run = client.submit(each(list(range(11)), output_file="a.png"))
    run.result()
    run.result()
    names = ["a.png", *(f"a-{number}.png" for number in range(2, 12))]
    assert files(folder) == {name: picture_of(f"picture {index}") for index, name in enumerate(names)}


def test_in_a_flow_the_latest_visit_gets_the_name(client, folder):
    prompt, choice = (
        "{{ 'new' if again is defined else 'old' }}",
        "{{ 'STOP' if again is defined else 'art' }}",
    )
    art = PromptImageGenerationTask("art", prompt, output_file="a.png", next="again")
    client.run(
        Flow("twice", [art, BranchTask("again", choose=choice, options=["art", "STOP"], pool="image")])
    )
    assert files(folder) == {"a.png": picture_of("new"), "a-2.png": picture_of("old")}


def test_a_name_from_a_template_replaces_nothing(client, folder):
    (folder / "logo.png").write_bytes(b"the user's own")
    client.run(each(["logo", "Fox", "fox"], output_file="{{ item }}.png"))
    assert files(folder) == {
        "logo.png": b"the user's own",
        "logo-2.png": picture_of("picture 0"),
        "Fox.png": picture_of("picture 1"),
        "fox-2.png": picture_of("picture 2"),
    }


@pytest.mark.parametrize("fields", [{"output_file": "out/{{ item }}"}, {"output_dir": "out/{{ item }}"}])
def test_a_name_from_an_input_cannot_leave_the_folder(client, folder, fields):
    names = [
        "../up.png",
        str(folder / "whole"),
        "..\\..\\up",
        "..",
        "",
        ".profile",
        "a\0\nb",
        "é" * 400,
        "x.py",
    ]
    client.run(each(names, **fields))
    written = files(folder.parent)
    assert len(written) == len(names)
    assert all(name.startswith("client/out/") and name.endswith(".png") for name in written)
    assert not any("/." in name for name in written)


def test_a_link_in_the_folder_is_not_followed_out_of_it(client, folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (folder / "link").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(StrettoError, match="a link leads out"):
        client.run(each(["link/a"], output_file="{{ item }}.png"))
    assert not files(tmp_path / "elsewhere")


def test_output_dir_gathers_from_maps_groups_and_nested_structures_of_every_run(client, folder):
    group = TaskGroup("group", [PromptImageGenerationTask("art", "{{ inputs.x }}", output_dir=str(folder))])
    flow = Workflow("outer", [StructureRunTask("inner", each([0, 1], output_dir=str(folder))), group])
    client.run(flow, {"x": "first"})
    client.run(flow, {"x": "second"})
    prompts = ["picture 0", "picture 1", "first", "second"]
    assert sorted(files(folder).values()) == sorted(map(picture_of, prompts))


def test_a_file_that_cannot_be_written_is_not_lost(client, folder):
    (folder / "out").write_text("in the way")
    run = client.submit(Workflow("one", [PromptImageGenerationTask("art", "a", output_file="out/a.png")]))
    with pytest.raises(StrettoError, match=r"succeeded, but .* cannot be written to out/a\.png"):
        run.result()
    (folder / "out").unlink()
    run.result()
    assert files(folder) == {"out/a.png": picture_of("a")}


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"output_file": "a.png", "output_dir": "b"}, "not both"), ({"output_file": "a.mp3"}, r"one of \.png")],
)
def test_a_destination_that_cannot_work_is_refused_at_submission(client, fields, message):
    with pytest.raises(DefinitionError, match=message):
        client.submit(Workflow("one", [PromptImageGenerationTask("art", "a", **fields)]))
