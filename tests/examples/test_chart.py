import shutil
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from examples import chart
from stretto import File
from stretto.cli import stretto
from tests.support.scripts import calls, last_result, script

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")]

POOLS = ["prompt", "code"]

SCRIPT = """
import collections, csv
totals = collections.Counter()
for row in csv.DictReader(open("data.csv")):
    totals[row["region"]] += int(row["sold"])
bars = [f'<rect y="{20 * n}" height="15" width="{sold}"/>' for n, sold in enumerate(totals.values())]
open("chart.svg", "w").write(f'<svg xmlns="http://www.w3.org/2000/svg">{"".join(bars)}</svg>')
print(*totals.most_common(1)[0])
"""


def test_the_analyst_runs_its_script_and_the_chart_comes_back(client, cluster, provider, tmp_path):
    (tmp_path / "sales.csv").write_text("region,sold\nNorth,30\nSouth,50\nNorth,40\n")
    made = [
        calls("write_file", path="draw.py", content=SCRIPT),
        calls("run_command", command="python draw.py"),
    ]
    script(provider, *made, last_result)
    run = client.submit(chart.analyst, {"table": File(tmp_path / "sales.csv"), "question": "Who sold most?"})
    assert run.result(120).startswith("North 70")
    assert run.workspace()["chart.svg"].mime == "image/svg+xml"

    command = CliRunner(env=cluster.environment())
    assert "chart.svg" in command.invoke(stretto, ["workspace", run.id, str(tmp_path / "out")]).output
    assert [bar.get("width") for bar in ElementTree.parse(tmp_path / "out/chart.svg").getroot()] == [
        "70",
        "50",
    ]
    assert "is not empty" in command.invoke(stretto, ["workspace", run.id, str(tmp_path / "out")]).output
    assert "has ended" in str(command.invoke(stretto, ["send", run.id, "More."]).exception)
    assert command.invoke(stretto, ["conversations"]).exit_code == 0
