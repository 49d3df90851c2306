"""`stretto map`, and large maps in `stretto run` and `stretto status`."""

import csv
import json
import re

import openpyxl
import pytest
from click.testing import CliRunner

from stretto import Context, Progress, StrettoError, register, workflow
from stretto.cli import maps, progress, tables
from stretto.cli import stretto as command_line
from stretto.client.events import Event
from tests.support.cluster import Cluster, aliases
from tests.support.provider import Raw, Reply

pytestmark = pytest.mark.slow

FILES = {
    "by_column.yaml": "name: a\ntasks: [{id: ask, type: prompt, input: '{{ inputs.city }}{{ inputs.end }}'}]",
    "by_item.yaml": "name: b\ntasks: [{id: ask, type: prompt, input: '{{ item.city }}{{ inputs.end }}'}]",
    "many.yaml": """name: many
tasks:
  - id: rows
    type: map
    over: "{{ range(30) }}"
    on_error: collect
    max_failures: 0.5
    task: {id: ask, type: prompt, input: "{{ 'bad' if item % 10 == 0 else 'good' }} {{ item }}"}
""",
    "cities.csv": "city;{{ zip }}\r\nOslo;007\r\nbad place;1\r\n=1+1;2\r\nKöln;3\r\n",
    "cities.jsonl": '{"city": "Oslo", "error": 1}\n\n{"town": "Bergen"}\n',
    "broken.jsonl": '{"city": "Oslo"}\n{"city": \n',
    "towns.csv": "town,size\nOslo,1\n",
}


@workflow
def shout(context: Context, city: str) -> str:
    return city.upper()


register(shout)


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    def answer(request):
        refusal = Raw(400, {"error": {"message": f'cannot do "{request.prompt}"'}})
        return refusal if request.prompt.startswith("bad") else Reply(request.prompt, usage=(1, 0))

    provider.on("default", answer)
    models = aliases(provider, input_price=1000, output_price=0)
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        yield running.pools("prompt")


@pytest.fixture
def stretto(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, "utf-8")
    runner = CliRunner(env=cluster.environment())
    return lambda line: runner.invoke(
        command_line, line.split(), catch_exceptions=False, standalone_mode=False
    )


@pytest.mark.parametrize("file", ["by_column.yaml", "by_item.yaml"])
def test_a_trial_projects_the_cost_and_the_full_run_pays_for_the_rest(stretto, provider, file):
    trial = stretto(f"map {file} cities.csv -i end=! --output out.csv --limit 1")
    assert "All 4 rows would cost about $0.0040" in trial.stderr
    provider.requests.clear()
    reuse = re.search(r"--reuse \w+", trial.stderr)[0]
    assert "3 of 4 rows succeeded" in stretto(f"map {file} cities.csv -i end=! -o out.csv {reuse}").stderr
    assert len(provider.requests) == 3
    with open("out.csv", encoding="utf-8-sig", newline="") as written:
        header, *rows = csv.reader(written)
    assert header == ["city", "{{ zip }}", "result", "error"] and 'cannot do "bad place!"' in rows[1][3]
    assert [rows[0], *rows[2:]] == [
        ["Oslo", "007", "Oslo!", ""],
        ["'=1+1", "2", "'=1+1!", ""],
        ["Köln", "3", "Köln!", ""],
    ]


def test_a_table_is_run_for_a_tenant_with_tags_and_a_priority(stretto, cluster):
    stretto("map by_column.yaml cities.csv -i end=! -o out.csv --tenant acme --tag job=may --priority 3")
    [run] = cluster.client.runs(tenant="acme")
    assert (run.tags, run.priority, run.status()) == ({"job": "may"}, 3, "succeeded")


def test_text_stays_text_in_a_spreadsheet_which_can_be_read_again(stretto, tmp_path):
    stretto("map by_column.yaml cities.csv -i end=! -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(sheet[cell].value, sheet[cell].data_type) for cell in ("B2", "C4")] == [
        ("007", "s"),
        ("=1+1!", "s"),
    ]
    assert tables.read_table(tmp_path / "out.xlsx")[3]["result"] == "Köln!"
    with pytest.raises(StrettoError, match="does not fit a spreadsheet"):
        tables.write_table(tmp_path / "out.xlsx", [{"text": "x" * 40_000}])


def test_a_json_line_that_lacks_a_column_fails_alone(stretto, tmp_path):
    stretto("map by_column.yaml cities.jsonl -i end=! -o out.jsonl")
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert first == {"city": "Oslo", "error": 1, "result": "Oslo!", "error_2": None}
    assert second["result"] is None and "city" in second["error_2"]


def test_a_python_workflow_gets_the_columns_that_it_has_parameters_for(stretto, tmp_path):
    stretto("map shout cities.csv -o out.csv --limit 1")
    assert tables.read_table(tmp_path / "out.csv")[0]["result"] == "OSLO"


def test_results_that_are_dicts_get_a_column_for_each_key():
    rows = tables.with_outcomes([{"a": 1}, {"a": 2}], {0: {"a": "x", "b": "y"}}, {1: "no"})
    assert rows == [
        {"a": 1, "a_2": "x", "b": "y", "error": None},
        {"a": 2, "a_2": None, "b": None, "error": "no"},
    ]


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("towns.csv -o out.csv", "columns are: town, size"),
        ("broken.jsonl -o out.csv", "line 2 of broken.jsonl is not JSON"),
        ("many.yaml -o out.csv", "is no table"),
        ("absent.csv -o out.csv", "cannot read the file"),
        ("cities.csv -o cities.csv", "would overwrite"),
        ("cities.csv -o out.pdf", "End its name with"),
        ("cities.csv -o nowhere/out.csv", "folder that exists"),
    ],
)
def test_bad_input_is_refused_before_anything_is_paid_for(stretto, provider, words, problem):
    provider.requests.clear()
    with pytest.raises(StrettoError, match=problem):
        stretto(f"map by_column.yaml -i end=! {words}")
    assert not provider.requests


def test_a_large_map_is_summarised(stretto, client):
    followed = stretto("run many.yaml").stderr
    assert "rows  30 of 30 done, 3 failed, $0.0270" in followed and "rows/" not in followed
    run = client.get(followed.split()[1])
    lines = stretto(f"status {run.id}").stdout.splitlines()
    assert len(lines) == 5 and lines[3] == "rows: 30 of 30 done, 3 failed, $0.0270"
    assert lines[4].startswith("3 failed, such as rows/0/ask: ")
    assert "rows/29/ask" in stretto(f"status {run.id} --all").stdout

    board = progress.Board(maps.LargeMaps(run))
    board.show(Event("task_started", "rows/0/ask", 0, {}), "running")
    board.pause()
    assert board._draw().renderables[-1].plain.startswith("rows  " + "\N{FULL BLOCK}" * 30)


def test_the_bar_gives_the_time_left_and_the_projected_cost():
    assert maps.describe(Progress(5000, 990, 10, 125, 1.5, 7.5)) == (
        "1,000 of 5,000 done, 10 failed, 0:02:05 left, $1.50 of about $7.50"
    )
