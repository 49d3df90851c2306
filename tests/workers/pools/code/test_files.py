"""The files and bytes that functions and tools return."""

import io
from pathlib import Path

import pytest
from PIL import Image

import stretto
from stretto import CodeExecutionTask, File, FunctionTool, RunFailed, StrettoError, Workflow
from tests.support.tool_use import use, value_of

pytestmark = pytest.mark.slow

POOLS = ["prompt", "code"]


def png(side=4):
    Image.effect_noise((side, side), 50).save(content := io.BytesIO(), "png")
    return content.getvalue()


@stretto.function
def picture(side: int = 4) -> bytes:
    return png(side)


@stretto.function
def report() -> dict:

    tables = [File(b"a,b\n", name=name) for name in ("one.csv", "two.csv")]
    return {
        "chart": File(png(), name="chart"),
        "tables": tables,
        "notes": File(__file__, private=True, name="n.md"),
    }


@stretto.function
def chart() -> File:
    return File(png(), name="chart.png")


@stretto.function
def missing() -> File:
    return File("/nowhere/chart.png")


@stretto.workflow
def drawing(context: stretto.Context):
    drawn = context.step(chart)()
    context.sleep(0.01)
    return drawn


@pytest.mark.parametrize("pool", POOLS)
def test_files_keep_their_names_and_types(client, pool):
    found = client.run(Workflow("w", [CodeExecutionTask("a", report, pool=pool)]), timeout=60)
    files = [found["chart"], *found["tables"], found["notes"]]
    assert [(file.name, file.mime, file.private) for file in files] == [
        ("chart", "image/png", False),
        ("one.csv", "text/csv", False),
        ("two.csv", "text/csv", False),
        ("n.md", "text/markdown", True),
    ]
    assert (len({file.namespace for file in files}), found["notes"].text()) == (4, Path(__file__).read_text())


@pytest.mark.parametrize("pool, side", [("prompt", 4), ("code", 4), ("code", 400)])
def test_bytes_have_their_type(client, pool, side):
    task = CodeExecutionTask("a", picture, {"side": side}, pool=pool)
    assert client.run(Workflow("w", [task]), timeout=60).mime == "image/png"


@pytest.mark.parametrize("pool", [None, "code"])
def test_a_tool_may_return_either(client, provider, pool):
    drawn = value_of(client, provider, FunctionTool(chart, pool=pool), "chart", {})
    assert (drawn.name, Image.open(io.BytesIO(drawn.read())).size) == ("chart.png", (4, 4))
    [told] = use(client, provider, [FunctionTool(picture, pool=pool)], ("picture", {}))
    assert told.startswith("[image/png stored in")


def test_so_may_a_step_of_a_python_workflow(client):
    assert client.run(drawing, timeout=60).name == "chart.png"


def test_a_private_steps_file_is_private(client):
    assert client.run(Workflow("w", [CodeExecutionTask("a", chart, private=True)]), timeout=60).private


def test_bytes_with_a_name_are_an_input_too(client):
    run = client.submit(
        Workflow("w", [CodeExecutionTask("a", picture)]), {"table": File(b"a,b\n", name="t.csv")}
    )
    assert (run.inputs["table"].mime, run.inputs["table"].text()) == ("text/csv", "a,b\n")


def test_what_is_no_file_is_refused(client):
    with pytest.raises(RunFailed, match="cannot read the file /nowhere/chart"):
        client.run(Workflow("w", [CodeExecutionTask("a", missing)]), timeout=60)
    with pytest.raises(StrettoError, match="the `name` of a File"):
        File(b"", name="a\nb")
