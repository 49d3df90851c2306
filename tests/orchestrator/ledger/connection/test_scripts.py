import pytest
import redis

from stretto.ledger.connection import scripts


def test_an_error_in_a_script_names_its_file_and_line(bare):
    lines = scripts.read(scripts.LEDGER / "runs/lua/lib/records.lua")
    [line] = [each for each in lines if each.text.endswith("KEY.RUN .. id")]
    script = scripts.build([scripts.Line("broken.lua:1", "use(1 == 1)")])
    with pytest.raises(redis.ResponseError, match=line.place):
        bare.connection.evaluate(script, {})


def test_a_script_holds_the_functions_that_it_uses_as_they_are_written():
    source = scripts.build([scripts.Line("test", "use('a') -- reply")]).source
    assert "function use(id)" in source
    assert "function reply" not in source


@pytest.mark.parametrize("name", sorted(file.stem for file in scripts.LEDGER.glob("*/lua/*.lua")))
def test_redis_can_load_each_script(bare, name):
    assert bare.redis.script_load(scripts.script(name).source) == scripts.script(name).sha
