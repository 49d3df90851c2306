"""`Client.local()`, from a script of its own."""

import os
import subprocess
import sys

import psutil
import pytest

from stretto import Client, ClusterError
from tests.support.cluster import until

pytestmark = pytest.mark.long

SCRIPT = """
import sys, time
import stretto
from stretto import Client, CodeExecutionTask, Workflow

@stretto.function
def shout(text, seconds):
    time.sleep(seconds)
    return text.upper()

def main():
    with Client.local() as client:
        task = CodeExecutionTask("a", shout, args={"text": "hi", "seconds": "{{ args[0] }}"})
        print(client.run(Workflow("w", [task]), args=[0]), len(client.runs()), flush=True)
        if "stay" in sys.argv:
            client.submit(Workflow("w", [task]), args=[600])
        sys.stdin.read()
"""
GUARDED = SCRIPT + '\nif __name__ == "__main__":\n    main()\n'


def start(folder, *arguments, text=GUARDED, name="my script.py"):
    (folder / name).write_text(text)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, name, *arguments], cwd=folder, text=True, **pipes)


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("killed", [False, True])
def test_no_process_is_left_behind(tmp_path, killed):
    with start(tmp_path, "stay") as script:
        assert script.stdout.readline() == "HI 1\n"
        family = psutil.Process(script.pid).children(recursive=True)
        commands = [" ".join(process.cmdline()) for process in family]
        assert sum("redis-server" in command or "valkey" in command for command in commands) == 1
        assert not any("llama" in command or "local.server" in command for command in commands)
        script.kill() if killed else script.stdin.close()
        script.wait(60)
    until(lambda: not alive(family))


def test_runs_outlast_the_script_and_two_scripts_can_share_a_folder(tmp_path):
    with start(tmp_path) as first:
        assert first.stdout.readline() == "HI 1\n"
        assert start(tmp_path).communicate("", 60)[0] == "HI 1\n"
        first.stdin.close()
    assert start(tmp_path).communicate("", 60)[0] == "HI 2\n"


def test_a_script_with_no_main_guard_is_told_so(tmp_path):
    script = start(tmp_path, text=SCRIPT + "main()\n")
    assert 'under `if __name__ == "__main__":`' in script.communicate("", 60)[1]
    assert script.returncode == 1


def test_with_no_redis_installed_the_error_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(ClusterError, match="install redis"):
        Client.local()


def test_importing_stretto_loads_no_sdk_queue_or_model_runtime():
    code = "import sys, stretto, stretto.tools; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {
        "openai",
        "boto3",
        "anthropic",
        "qdrant_client",
        "qdrant_edge",
        "celery",
        "redis",
        "numpy",
        "jinja2",
    }


RELOADING = """
import importlib, pathlib
from concurrent.futures import ThreadPoolExecutor
from stretto import Client, CodeExecutionTask, Workflow

client = Client.local()
for number in (1, 22):
    pathlib.Path("late.py").write_text(f"import stretto\\n@stretto.function\\ndef give(): return {number}")
    importlib.invalidate_caches()
    late = importlib.reload(importlib.import_module("late"))
    workflow = Workflow("w", [CodeExecutionTask("a", late.give, pool="prompt")])
    with ThreadPoolExecutor() as threads:
        print(*threads.map(client.run, [workflow] * 3))
"""


def test_threads_share_a_client_that_follows_a_reloaded_function_and_is_never_closed(tmp_path):
    assert start(tmp_path, text=RELOADING).communicate("", 120) == ("1 1 1\n22 22 22\n", "")


def test_a_script_needs_no_py_ending(tmp_path):
    assert start(tmp_path, name="shout").communicate("", 60)[0] == "HI 1\n"


def test_a_function_that_is_in_no_file_is_told_to_move_to_one(tmp_path):
    done = subprocess.run([sys.executable, "-"], input=GUARDED, cwd=tmp_path, text=True, capture_output=True)
    assert "Move it to a .py file" in done.stderr
