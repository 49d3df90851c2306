import os
import shutil
import subprocess
import sys

import pytest

from stretto import Config
from stretto.cluster.redis_server import free_port
from stretto.testing import ScriptedModel
from stretto_drivers.abort import Abort
from stretto_drivers.model import ModelConfig
from stretto_drivers.registry import open_driver
from tests.support.cluster import ROOT

pytestmark = pytest.mark.slow

# Nothing listens at these addresses, and the key's variable is not set.
PRODUCTION = """
redis_url = "redis://127.0.0.1:{port}/0"
replicas = 1

[models.default]
provider = "anthropic"
model = "a-paid-model"
base_url = "http://127.0.0.1:{port}"
api_key_env = "A_KEY_THAT_IS_NOT_SET"
input_price = 2
output_price = 10

[models.small]
model = "another"
base_url = "http://127.0.0.1:{port}"
"""

USERS_TESTS = """
import pytest
from stretto import Agent, PromptTask, RunFailed, Workflow
from stretto.testing import Reply


def test_aliases_keep_their_prices(stretto_client, stretto_model):
    stretto_model.reply(Reply("Hi.", usage=(1_000_000, 0)), "Left over.")
    run = stretto_client.submit(Agent("a", "Hello.", role="Be nice.", conversation="ana"))
    assert (run.result(), run.usage().dollars, stretto_model.requests[0].system) == ("Hi.", 2, "Be nice.")


def test_nothing_is_left_of_the_last_test(stretto_client, stretto_model):
    with pytest.raises(RunFailed, match='no reply is left for "Again."'):
        stretto_client.run(Agent("a", "Again.", conversation="ana"))
    assert [len(request.json["messages"]) for request in stretto_model.requests] == [1]


def test_an_aliass_own_script_comes_first(stretto_client, stretto_model):
    stretto_model.reply("any")
    stretto_model.on(lambda request: request.prompt.upper(), model="small")
    tasks = [PromptTask("a", "first", model="small"), PromptTask("b", "second")]
    assert stretto_client.run(Workflow("w", tasks)) == {"a": "FIRST", "b": "any"}


@pytest.mark.parametrize("strategy", ["native", "tool", "rule"])
def test_a_value_serves_every_strategy(stretto_client, stretto_model, strategy):
    stretto_model.reply([1, 2])
    agent = Agent("a", "Count.", output_schema=list[int], structured_output_strategy=strategy)
    assert stretto_client.run(agent) == [1, 2]


def test_an_assertion_in_a_script_fails_the_run_with_its_text(stretto_client, stretto_model):
    def check(request):
        assert request.tools, "no tools were offered"

    stretto_model.on(check)
    with pytest.raises(RunFailed, match="no tools were offered"):
        stretto_client.run(Agent("a", "Hello."))
"""


def test_a_users_suite_runs_offline_whatever_their_configuration_names(tmp_path):
    (tmp_path / "stretto.toml").write_text(PRODUCTION.format(port=free_port()))
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["stretto.testing.fixtures"]')
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    shutil.copy(ROOT / "examples" / "test_support_desk.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temporary'}"]
    env = os.environ | {"STRETTO_QDRANT_URL": f"http://127.0.0.1:{free_port()}"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "10 passed" in done.stdout, done.stdout + done.stderr
    assert (done.returncode, (tmp_path / ".stretto").exists()) == (0, False)


PATCHING_TEST = """
import stretto
from stretto import CodeExecutionTask, Workflow

SETTINGS = {"town": "Ely"}


@stretto.function
def town():
    return SETTINGS["town"]


def test_a_patch_reaches_a_function(stretto_client, monkeypatch):
    monkeypatch.setitem(SETTINGS, "town", "Ayr")
    assert stretto_client.run(Workflow("w", [CodeExecutionTask("town", town)])) == "Ayr"
"""


def test_the_inline_option_lets_a_users_patch_reach_a_function(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["stretto.testing.fixtures"]')
    (tmp_path / "test_mine.py").write_text(PATCHING_TEST)
    command = [sys.executable, "-m", "pytest", "--stretto-inline", f"--basetemp={tmp_path / 'temporary'}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_an_alias_keeps_every_price(tmp_path):
    prices = {name: 0.5 for name in ModelConfig.__struct_fields__ if "price" in name or "discount" in name}
    with ScriptedModel() as model:
        kept = model.configure(tmp_path, Config(models={"default": ModelConfig(**prices)})).models["default"]
    assert {name: getattr(kept, name) for name in prices} == prices


def test_the_scripted_model_needs_no_pytest():
    code = "import sys, stretto.testing; print('pytest' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_script_may_ask_an_embedding_request_what_it_asks_a_chat_request(tmp_path):
    seen = []
    with ScriptedModel() as model:
        model.on(
            lambda sent: seen.append((sent.system, sent.prompt, sent.tools, sent.tool_results)), "embedding"
        )
        driver = open_driver("embedding", model.configure(tmp_path, Config()).models["embedding"], tmp_path)
        driver.embed(["first", "last"], Abort())
    assert seen == [("", "last", [], [])]
