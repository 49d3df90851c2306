"""The blocks of code in the manual's pages, and running one as a reader would."""

import os
import re
import subprocess
import sys
import textwrap

from stretto.config import Config
from stretto_drivers.model import ModelConfig
from tests.support.cluster import ROOT, aliases
from tests.support.provider import Reply

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FILE_NAME = re.compile(r"# (\w+\.\w+)\n")  # the first line of a block that the reader saves


def blocks_of(page):
    found = re.findall(r"(?ms)^( *)```(\w+)\n(.*?)^\1```", page.read_text())
    return [(language, textwrap.dedent(block)) for _, language, block in found]


def calling_when_told_to(request):
    if request.json.get("tool_choice", "auto") not in ("auto", "none"):
        return Reply(tool_calls=[(request.json["tools"][0]["function"]["name"], {})])
    return None


def run_example(block, provider, folder):
    provider.on("default", calling_when_told_to)
    (folder / "example.py").write_text(block)
    models = {
        name: ModelConfig(**table) for name, table in aliases(provider, input_price=1, output_price=1).items()
    }
    env = os.environ | Config(models=models).environment()
    done = subprocess.run([sys.executable, "example.py"], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for shown in re.findall(r"print\(.*\)  # (\S+)$", block, re.MULTILINE):
        assert shown in done.stdout
