import pytest

from stretto_workers.pools.prompt import schemas


def test_a_model_that_runs_on_inside_an_open_fence_is_told_so():
    with pytest.raises(schemas.Misfit, match="not valid JSON"):
        schemas.parse("```" + "a" * 500_000)


def test_a_model_that_nests_without_end_is_told_so():
    with pytest.raises(schemas.Misfit, match=r"nests too deeply|recursion"):
        schemas.check(schemas.parse("[" * 800 + "]" * 800), {"type": "array", "items": {"$ref": "#"}})
