"""Real models, from the Hugging Face hub."""

import json
import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import jsonschema
import psutil
import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.chat.base import ChatRequest, ImageInput, Message
from stretto_drivers.errors import Aborted, ConfigError, ProviderError
from stretto_drivers.local.files import converted
from stretto_drivers.local.serve import find_gguf
from stretto_drivers.local.server import Settings, shared_server
from stretto_drivers.model import ModelConfig
from stretto_drivers.registry import open_driver

pytestmark = [pytest.mark.model, pytest.mark.long]

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One thread, because llama.cpp's threads wait for each other by spinning, and other tests run beside these.
SETTINGS = {"context_window": 512, "params": {"temperature": 0}, "options": {"threads": 1}}
STARTER = f"""
import pathlib, sys
from stretto_drivers.abort import Abort
from stretto_drivers.local.server import Settings, shared_server
shared_server(Settings({SMALLEST!r}, 512, threads=1), pathlib.Path(sys.argv[1])).address(Abort())
print("up", flush=True)
input()
"""


def local(kind, home, **settings):
    return open_driver(kind, ModelConfig(provider="local", **settings), home)


def ask(driver, text, abort=None, on_text=None, **fields):
    return driver.complete(ChatRequest((Message("user", text),), **fields), abort or Abort(), on_text)


def servers(home, parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):
            if any(file.path.startswith(str(home)) for file in child.open_files()):
                found.append(child)
    return found


def stop(home):
    for server in servers(home):
        server.kill()
        server.wait(60)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    path = tmp_path_factory.mktemp("home")
    yield path
    stop(path)


@pytest.fixture(scope="module")
def chat(home):
    return local("chat", home, model=SMALLEST, **SETTINGS)


def test_the_first_calls_start_one_server_that_answers_them_all(home):
    stop(home)
    drivers = [local("chat", home, model=SMALLEST, **SETTINGS) for _ in range(6)]
    assert servers(home) == []
    with ThreadPoolExecutor(6) as pool:
        replies = list(
            pool.map(lambda driver: ask(driver, "What is the capital of France?", max_tokens=10), drivers)
        )
    assert all("Paris" in reply.message.text for reply in replies)
    assert len(servers(home)) == 1


def test_a_reply_streams_and_is_counted(chat):
    pieces = []
    reply = ask(chat, "Write a long story.", on_text=pieces.append, max_tokens=8)
    assert "".join(pieces) == reply.message.text
    assert len(pieces) > 1
    assert (reply.stop, reply.used.output_tokens) == ("length", 8)
    assert (chat.context_window, chat.native_tools) == (512, False)


def test_a_nested_schema_is_obeyed(chat):
    month = {"type": "object", "properties": {"high": {"enum": [10, 20, 30]}}, "required": ["high"]}
    months = {"type": "array", "items": {"$ref": "#/$defs/Month"}, "minItems": 2, "maxItems": 2}
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}, "months": months},
        "required": ["city", "months"],
        "$defs": {"Month": month},
    }
    reply = ask(chat, "Give Lisbon's temperatures as JSON.", schema=schema)
    jsonschema.validate(json.loads(reply.message.text), schema)


def test_a_second_call_is_answered_while_the_first_goes_on_until_aborted(chat):
    abort, begun = Abort(), threading.Event()
    endless = {"max_tokens": 400, "params": {"ignore_eos": True}}
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask, chat, "Write a story.", abort, lambda piece: begun.set(), **endless)
        assert begun.wait(120)
        assert ask(chat, "Hi", max_tokens=2).used.output_tokens == 2
        abort.fire("cancelled")
        with pytest.raises(Aborted):
            first.result(60)


def test_what_the_model_cannot_read_is_refused_for_good(chat):
    with pytest.raises(ProviderError, match="context"):
        ask(chat, "word " * 600)
    with pytest.raises(ProviderError, match="reads no images"):
        chat.complete(ChatRequest((Message("user", images=(ImageInput(b"", "image/png"),)),)), Abort())


def test_the_server_wants_its_key_which_only_its_user_can_read(chat, home):
    ask(chat, "Hi", max_tokens=1)
    (state,) = home.glob("models/*.json")
    url = json.loads(state.read_text())["url"]
    assert url.startswith("http://127.0.0.1:")
    assert state.stat().st_mode & 0o077 == 0
    assert httpx2.post(f"{url}/chat/completions", json={}, trust_env=False).status_code == 401


def test_a_server_is_shared_dies_with_its_starter_and_is_started_again(tmp_path):
    chat = local("chat", tmp_path, model=SMALLEST, **SETTINGS)
    command = [sys.executable, "-c", STARTER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as starter:
        assert starter.stdout.readline() == b"up\n"
        (server,) = servers(tmp_path, starter.pid)
        assert ask(chat, "Hi", max_tokens=2).message.text
        assert servers(tmp_path) == []
        starter.kill()
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while server.status() != psutil.STATUS_ZOMBIE or server.num_threads() > 1:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    try:
        assert ask(chat, "Hi", max_tokens=2).message.text
        assert len(servers(tmp_path)) == 1
    finally:
        stop(tmp_path)


def test_a_model_that_cannot_be_served_says_why(tmp_path):
    (tmp_path / "broken.gguf").write_text("not a model")
    with pytest.raises(ConfigError, match=r"cannot load .*broken\.gguf"):
        ask(local("chat", tmp_path, model=str(tmp_path / "broken.gguf")), "Hi")
    with pytest.raises(ConfigError, match="not on this worker"):
        ask(local("chat", tmp_path, model=str(tmp_path / "absent.gguf")), "Hi")


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        (["m-f16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"], "m-Q4_K_M.gguf"),
        (["m-f16.gguf", "a-mmproj-q8_0.gguf"], "m-f16.gguf"),
        (["m-00002-of-00002.gguf", "m-00001-of-00002.gguf"], "m-00001-of-00002.gguf"),
    ],
)
def test_a_build_is_chosen_from_several(tmp_path, files, chosen):
    for name in files:
        (tmp_path / name).touch()
    assert find_gguf(str(tmp_path)) == tmp_path / chosen


def test_a_model_that_cannot_be_converted_says_what_to_name_instead():
    with pytest.raises(ConfigError, match="Name a GGUF build"):
        find_gguf("sentence-transformers/all-MiniLM-L6-v2")


def test_a_conversion_runs_once_until_its_source_changes_and_a_failed_one_leaves_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = tmp_path / "weights"
    source.write_text("one")
    with pytest.raises(ZeroDivisionError):
        converted("out", [source], lambda target: target.write_text("half") / 0)
    assert converted("out", [source], lambda target: target.write_text("first")).read_text() == "first"
    assert converted("out", [source], lambda target: target.write_text("second")).read_text() == "first"
    source.write_text("changed")
    assert converted("out", [source], lambda target: target.write_text("third")).read_text() == "third"


def test_the_reranker_puts_the_answer_above_a_text_that_only_shares_words(home):
    texts = ["Many people visit Lisbon, and many live music bars are there.", "Lisbon has 545,000 residents."]
    lookalike, answer = local("rerank", home).rerank("How many people live in Lisbon?", texts, Abort()).scores
    assert answer > lookalike


def test_a_converted_model_agrees_with_its_published_onnx_build(home):
    texts = ["a cat", "Quarterly tax returns are due at the end of the month."]
    published = local("embedding", home, options={"file": "onnx/model.onnx"}).embed(texts, Abort())
    ours = local("embedding", home, model="sentence-transformers/all-MiniLM-L6-v2").embed(texts, Abort())
    assert max(map(math.dist, published.vectors, ours.vectors)) < 1e-4


def test_a_model_folder_that_lacks_a_file_names_it(tmp_path):
    with pytest.raises(ConfigError, match=r"has no config\.json"):
        local("embedding", tmp_path, model=str(tmp_path)).embed(["a"], Abort())


def test_a_server_that_cannot_start_is_no_outage(tmp_path, monkeypatch):
    (tmp_path / "xllamacpp.py").write_text("raise ImportError('a broken install')")
    (tmp_path / "it.gguf").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ConfigError, match="ended with code 1"):
        shared_server(Settings(str(tmp_path / "it.gguf"), 512), tmp_path).address(Abort())
