"""What a type checker knows of a workflow."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.cluster import ROOT

pytestmark = pytest.mark.long

PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

import stretto

@dataclass
class Verdict:
    refund: bool

def load(order: str, copies: int = 1) -> list[int]: return []
async def fetch(order: str) -> bytes: return b""
def charge(context: stretto.Context, cents: int) -> str: return ""

@stretto.workflow
def refund(context: stretto.Context, order: str) -> Verdict:
    assert_type(context.step(load)(order, copies=2), list[int])
    assert_type(context.step(charge, retries=2)(5), str)
    assert_type(context.prompt("Well?"), str)
    assert_type(context.wait("paid", Verdict), Verdict)
    assert_type(context.map(fetch, [order]), list[bytes])
    context.step(load)(5)  # arg-type
    context.step(load, pool="code")(order, copy=2)  # call-arg
    return context.prompt("Well?", output=Verdict)

@stretto.workflow(retries=2)
async def later(context: stretto.AsyncContext, order: str) -> int:
    assert_type(await context.step(fetch)(order), bytes)
    assert_type(await context.step(load)(order), list[int])
    assert_type(await context.run(refund, {"order": order}), Verdict)
    await context.step(fetch)(None)  # arg-type
    return await context.prompt("Well?", output=Verdict)  # arg-type

async def main(client: stretto.Client, other: stretto.AsyncClient, plain: stretto.Run) -> None:
    assert_type(client.run(refund, {"order": "A1"}), Verdict)
    assert_type(client.submit(later).resume().result(), int)
    assert_type(await other.run(later), int)
    assert_type(await (await other.submit(refund)).result(), Verdict)
    assert_type(client.run("refund"), Any)
    assert_type(client.run(stretto.Agent("a")), Any)
    assert_type(plain.result(), Any)
"""


def test_a_type_checker_follows_steps_prompts_and_results(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    folders = os.pathsep.join(str(ROOT / name) for name in ("orchestrator", "memory", "drivers"))
    # The libraries under Stretto have no bearing here, and take most of a minute to read.
    skipped = (
        "openai anthropic qdrant_client numpy pandas pydantic boto3 botocore redis PIL celery httpx2 xberg"
    )
    unread = ",".join(f"{name},{name}.*" for name in skipped.split())
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {folders}\n"
        f"[mypy-{unread}]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-m", "mypy", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = re.findall(r"(?m)^program.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(n), line.partition("  # ")[2]) for n, line in lines if "  # " in line], done.stdout
