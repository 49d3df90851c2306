"""`client.map` over data frames."""

import asyncio

import pandas
import polars
import pytest

from stretto import Agent, AsyncClient, CodeExecutionTask, FileLoaderTask, StrettoError, Workflow
from tests.support.cluster import Cluster, aliases
from tests.support.provider import Raw

pytestmark = pytest.mark.slow

ECHO = Agent("echo", "{{ inputs.city }}:{{ inputs.size }}")


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    refusal = Raw(400, {"error": {"message": "cannot"}})
    provider.on("default", lambda request: refusal if "bad" in request.prompt else request.prompt)
    with Cluster(tmp_path_factory.mktemp("home"), models=aliases(provider)) as running:
        running.worker("prompt", "code")
        yield running


def test_a_pandas_frame_comes_back_with_its_index_and_types(client):
    days = pandas.to_datetime(["2030-05-03", None, None])
    frame = pandas.DataFrame({"city": ["Oslo", "Ely", "bad"], "size": [1.5, None, 3], "day": days}, [9, 4, 4])
    found = client.map(ECHO, frame)
    pandas.testing.assert_frame_equal(found[frame.columns], frame)
    assert found["result"].tolist() == ["Oslo:1.5", "Ely:", None]
    assert found["error"].isna().tolist() == [True, True, False] and "result" not in frame


def test_a_polars_frame_gets_results_of_their_own_type_or_else_json(client):
    def mapped(source):
        task = CodeExecutionTask("each", source=source, args={"n": "{{ inputs.n }}"})
        return client.map(Workflow("w", [task]), polars.DataFrame({"n": [1, 2]}))["result"].to_list()

    assert mapped("result = args['n'] * 2") == [2, 4]
    assert mapped("result = [1] if args['n'] == 1 else 'two'") == ["[1]", "two"]


def test_a_column_of_paths_is_uploaded_or_else_warned_of(cluster, client, tmp_path):
    (tmp_path / "a.txt").write_text("Total 9")
    frame = polars.DataFrame({"pdf": [str(tmp_path / "a.txt"), None]})
    load = Workflow("load", [FileLoaderTask("read", {"text": "{{ inputs.pdf }}"})])

    async def mapped():
        async with AsyncClient(cluster.config) as other:
            return await other.map(load, frame, files=["pdf"])

    found = asyncio.run(mapped())
    assert found["result"].to_list() == [{"text": "Total 9"}, None] and "is empty" in found["error"][1]
    with pytest.warns(UserWarning, match=r'files=\["pdf"\]'):
        client.map(load, frame)
    with pytest.raises(StrettoError, match="not a list"):
        client.map(load, [{"pdf": "a"}])
