"""The programs in each release's manual still run. tests/test_docs.py runs those that today's has unchanged."""

from pathlib import Path

import pytest

from tests.support.manual import PAGES, blocks_of, run_example

TODAY = {block for page in PAGES for _, block in blocks_of(page)}
RELEASED = [
    pytest.param(block, id=f"{release.stem}-{number}")
    for release in sorted(Path(__file__).with_name("programs").glob("*.md"))
    for number, (_, block) in enumerate(blocks_of(release))
    if block not in TODAY
]


@pytest.mark.long
@pytest.mark.parametrize("block", RELEASED)
def test_a_released_program_runs(block, provider, tmp_path):
    run_example(block, provider, tmp_path)
