"""The demo, on real local models, from a wheel built here and unpacked outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from tests.support.cluster import ROOT

pytestmark = [pytest.mark.model, pytest.mark.long]


@pytest.mark.timeout(600)
def test_the_demo_answers_from_a_users_own_file_when_installed_from_a_wheel(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "notes.txt").write_text("The lighthouse is painted green.\n\nThe ferry leaves from Dover.")
    questions = ["What colour is the lighthouse painted?", "Where does the ferry leave from?"]
    done = subprocess.run(
        [sys.executable, "-m", "stretto", "demo", "notes.txt", *questions],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"(?s)notes\.txt.*painted\?.*green.*from\?.*Dover", done.stdout)
    assert re.search(r"answer_2 +succeeded +prompt\.\d+@", done.stdout)
    assert re.search(r"brief +succeeded +code\.\d+@", done.stdout)
