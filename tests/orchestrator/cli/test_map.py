"""`stretto map`, and large maps in `stretto run` and `stretto status`."""

import csv
import datetime
import json
import re
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter
from click.testing import CliRunner

from stretto import Context, Progress, StrettoError, register, workflow
from stretto.cli import maps, progress, tables, written_tables
from stretto.cli import stretto as command_line
from stretto.client.events import Event
from tests.support.cluster import Cluster, aliases
from tests.support.office import xls
from tests.support.provider import Raw, Reply

pytestmark = pytest.mark.slow

FILES = {
    "by_column.yaml": "name: a\ntasks: [{id: ask, type: prompt, input: '{{ inputs.city }}{{ inputs.end }}'}]",
    "by_item.yaml": "name: b\ntasks: [{id: ask, type: prompt, input: '{{ item.city }}{{ inputs.end }}'}]",
    "row.yaml": "name: c\ntasks: [{id: ask, type: prompt, input: '{{ args[0].values() | join(\"/\") }}'}]",
    "load.yaml": "name: d\ntasks: [{id: read, type: file_loader, files: {text: '{{ inputs.scan }}'}}]",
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
        header, *rows = csv.reader(written, delimiter=";")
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
    assert tables.read_table(tmp_path / "out.xlsx").rows[3]["result"] == "Köln!"
    with pytest.raises(StrettoError, match="does not fit a spreadsheet"):
        source = tables.read_table(tmp_path / "towns.csv")
        written_tables.write_table(tmp_path / "out.xlsx", source, {"text": ["x" * 40_000]})


def test_a_column_is_found_in_another_letter_case(stretto):
    Path("in.csv").write_text("CITY,size\nOslo,1\n")
    stretto("map by_column.yaml in.csv -i end=! -o out.csv")
    assert Path("out.csv").read_text() == "CITY,size,result,error\nOslo,1,Oslo!,\n"


def test_a_sheet_with_only_a_header_has_no_rows(tmp_path):
    (tmp_path / "in.xls").write_bytes(xls([["code", "price"]]))
    with pytest.raises(StrettoError, match="has no rows"):
        tables.read_table(tmp_path / "in.xls")


def test_a_json_line_that_lacks_a_column_fails_alone(stretto, tmp_path):
    stretto("map by_column.yaml cities.jsonl -i end=! -o out.jsonl")
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert first == {"city": "Oslo", "error": 1, "result": "Oslo!", "error_2": None}
    assert second["result"] is None and "city" in second["error_2"]


def test_a_python_workflow_gets_the_columns_that_it_has_parameters_for(stretto, tmp_path):
    stretto("map shout cities.csv -o out.csv --limit 1")
    assert tables.read_table(tmp_path / "out.csv").rows[0]["result"] == "OSLO"


def test_results_that_are_dicts_get_a_column_for_each_key():
    added = written_tables.added_columns([{"a": 1}, {"a": 2}], {0: {"a": "x", "b": "y"}}, {1: "no"})
    assert added == {"a_2": ["x", None], "b": ["y", None], "error": [None, "no"]}


def test_a_workbook_comes_back_as_it_went_in_and_only_its_rows_of_data_are_paid_for(stretto, provider):
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet, other = book.add_worksheet("Staff"), book.add_worksheet("Rates")
        other.write_column(0, 0, ["rate", 3])
        sheet.merge_range(0, 0, 0, 3, "Staff in May")
        sheet.write_row(2, 0, ["zip", "amount", "day", "region", "salary"])
        for row in (3, 4):
            sheet.write(row, 0, 2134, book.add_format({"num_format": "00000"}))
            sheet.write_row(row, 1, [12.5, None, None, 90_000])
            sheet.write_datetime(
                row, 2, datetime.date(2030, 3, row), book.add_format({"num_format": "d mmm yy"})
            )
        sheet.merge_range(3, 3, 4, 3, "North")
        sheet.set_column(4, 4, None, None, {"hidden": True})
        sheet.write(5, 0, "Total")
        sheet.write_formula(5, 1, "=SUM(B4:B5)", None, 25)
    provider.requests.clear()
    told = stretto("map row.yaml in.xlsx -o out.xlsx").stderr
    sent = [f"02134/12.5/2030-03-0{day}/North" for day in (3, 4)]
    assert sorted(request.prompt for request in provider.requests) == sent
    assert "not run: 6" in told and "another: Rates" in told and "hidden" in told
    before, after = (
        openpyxl.load_workbook(name, data_only=True)["Staff"] for name in ("in.xlsx", "out.xlsx")
    )
    assert [row[:5] for row in after.values] == list(before.values) and after["B6"].value == 25
    assert [cell.value for cell in after["F"]] == [None, None, "result", *sent, None]
    assert after.column_dimensions["E"].hidden and after["A4"].number_format == "00000"
    with zipfile.ZipFile("in.xlsx") as old, zipfile.ZipFile("out.xlsx") as new:
        assert [name for name in old.namelist() if old.read(name) != new.read(name)] == [
            "xl/worksheets/sheet1.xml"
        ]
    stretto("map row.yaml in.xlsx -o out.jsonl --sheet Rates")
    assert tables.read_table(Path("out.jsonl")).rows == [{"rate": 3, "result": "3", "error": None}]


def test_numbers_stay_numbers_in_another_format(stretto):
    Path("in.xls").write_bytes(xls([["code", "price"], ["007", 12.5]]))
    stretto("map row.yaml in.xls -o out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[1] == ("007", 12.5, "007/12.5", None)


def test_a_csv_file_keeps_its_separator_title_totals_and_amounts(stretto):
    Path("in.csv").write_text("Ledger for May\n\nwho;sum\nAnn;-1,200.50\nBo\nTotal;-1,200.50\n")
    stretto("map row.yaml in.csv -o out.csv")
    assert Path("out.csv").read_text().splitlines() == [
        *["Ledger for May", "", "who;sum;result;error"],
        *["Ann;-1,200.50;Ann/-1,200.50;", "Bo;;Bo/;", "Total;-1,200.50;;"],
    ]


def test_units_a_repeated_header_and_a_footnote_are_no_data_but_a_firm_called_total_is(tmp_path):
    (path := tmp_path / "in.csv").write_text("firm,sum\n,EUR\nTotal,1\nShell,2\n")
    assert [row["firm"] for row in tables.read_table(path).data.values()] == ["Total", "Shell"]
    path.write_text("firm,sum\nTotal,1\nfirm,sum\nShell,2\nTOTAL,3\n\nSource: our books\n")
    assert [row["firm"] for row in tables.read_table(path).data.values()] == ["Total", "Shell"]


def test_parquet_keeps_its_types_and_a_missing_value_is_no_word(stretto):
    days = [datetime.date(2030, 5, 3), None]
    table = pyarrow.table({"n": pyarrow.array([1, None], "int8"), "x": [0.5, float("nan")], "day": days})
    pyarrow.parquet.write_table(table, "in.parquet")
    stretto("map row.yaml in.parquet -o out.parquet")
    written = pyarrow.parquet.read_table("out.parquet")
    assert written.schema.types[:3] == table.schema.types
    assert written["result"].to_pylist() == ["1/0.5/2030-05-03", "//"]


def test_a_column_of_paths_is_uploaded_or_else_warned_of(stretto):
    Path("batch").mkdir()
    Path("batch/a.txt").write_text("Total 9")
    Path("batch/in.csv").write_text("scan\na.txt\ngone.txt\n")
    stretto("map load.yaml batch/in.csv -o out.jsonl --file-column scan")
    found, lost = tables.read_table(Path("out.jsonl")).rows
    assert found == {"scan": "a.txt", "text": "Total 9", "error": None} and "not a file" in lost["error"]
    done = stretto("map load.yaml batch/in.csv -o out.jsonl")
    assert '--file-column "scan"' in done.stderr and done.return_value == 1  # since every row failed


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("towns.csv -o out.csv", "columns are: town, size"),
        ("broken.jsonl -o out.csv", "line 2, column 10 is not valid JSON"),
        ("cities.csv -o out.csv --file-column City", 'Did you mean "city"'),
        ("cities.csv -o out.csv --sheet May", "has no sheets"),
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
