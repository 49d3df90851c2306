import csv
import io
import json
import re
import threading

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stretto import DefinitionError, ExtractionTask, File, PromptTask, RunFailed, TextSummaryTask, Workflow
from stretto.files.spreadsheets import cells_to_csv, to_csv
from stretto_workers.pools.prompt.window import pieces, tokens_in
from tests.support.cluster import Cluster, aliases
from tests.support.printed import printed, saved, scan, table
from tests.support.provider import Raw, Reply, tokens

WINDOW = 2000
PEOPLE = [f"Person{n} is {n} years old." for n in range(300)]


class Home(msgspec.Struct):
    city: str


class Person(msgspec.Struct):
    age: int
    home: Home | None = None


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("home"), models=aliases(provider, context_window=WINDOW)) as running:
        yield running.pools("prompt")


@pytest.fixture
def run(client, provider):
    def run(task, handler, value):
        provider.requests.clear()
        provider.on("default", handler)
        return client.run(Workflow("text", [task], rules=["Use English."]), {"text": value}, timeout=120)

    return run


def summary(**options):
    return TextSummaryTask("summary", "{{ inputs.text }}", **options)


def extraction(**options):
    return ExtractionTask("rows", "{{ inputs.text }}", **options)


def facts(request):
    """Keeps the facts, and a part of the rest, so that summaries take more than one round to come down."""
    return " ".join(re.findall(r"FACT\d+", request.prompt)) + " and so on." * 40


def people(request):
    found = re.findall(r"(Person\d+) is (\d+)", request.prompt)
    return json.dumps({"items": [{"age": age, "name": name} for name, age in found]})


def test_a_short_text_takes_one_call_that_holds_the_rules(run, provider):
    assert run(summary(rules=["One line."]), lambda request: "Short.", "{{ not }} a template") == "Short."
    [request] = provider.requests
    assert request.prompt == "{{ not }} a template"
    assert "Use English." in str(request.json) and "One line." in str(request.json)


def test_a_long_file_is_summarised_in_rounds_that_fit_the_window_and_keep_their_order(
    run, provider, tmp_path
):
    (tmp_path / "book.md").write_text("\n\n".join(f"FACT{n} " + "Words go by. " * 150 for n in range(40)))
    result = run(summary(), facts, File(tmp_path / "book.md"))
    assert re.findall(r"FACT\d+", result) == [f"FACT{n}" for n in range(40)]
    assert max(tokens(request.body) for request in provider.requests) < WINDOW / 2
    assert sum("so on" in request.prompt for request in provider.requests) > 1


def test_pieces_are_summarised_side_by_side(run):
    both = threading.Barrier(2, timeout=60)

    def handler(request):
        return "Done." if "Part." in request.prompt else both.wait() * "" + "Part."

    assert run(summary(), handler, ["One thing. " * 200, "Other things. " * 130]) == "Done."


def test_a_second_attempt_pays_only_for_the_piece_that_failed(run, provider):
    faults = [Raw(503, {"error": {"message": "busy"}})]
    text = "\n\n".join(f"FACT{n} " + "Words go by. " * 150 for n in range(4))
    run(
        summary(),
        lambda request: faults.pop() if "FACT3" in request.prompt and faults else facts(request),
        text,
    )
    prompts = [request.prompt for request in provider.requests]
    assert not faults and len(prompts) == len(set(prompts)) + 1


def test_summaries_that_do_not_shrink_end_in_an_error(run):
    with pytest.raises(RunFailed, match="about as long"):
        run(summary(), lambda request: None, "\n".join(PEOPLE))


def test_an_empty_text_costs_nothing(run, provider):
    assert run(summary(), facts, " \n") == ""
    assert run(extraction(columns=["a"]), people, []) == []
    assert run(extraction(columns=["a"], format="csv"), people, "") == "a\r\n"
    assert not provider.requests


def test_a_private_file_does_not_reach_a_model_that_is_not_trusted(run, provider, tmp_path):
    (tmp_path / "diary.txt").write_text("dear diary")
    with pytest.raises(DefinitionError, match="trusted"):
        run(summary(), facts, [File(tmp_path / "diary.txt", private=True)])
    assert not provider.requests


def test_rows_come_from_every_piece_once_and_in_order(run, provider):
    rows = run(extraction(columns=["name", "age"]), people, "\n".join(PEOPLE))
    assert rows == [{"name": f"Person{n}", "age": str(n)} for n in range(300)]
    assert list(rows[0]) == ["name", "age"] and len(provider.requests) > 3


def invoices(request):
    """A perfect reader, which gives what it sees of an item."""
    items = []
    for key, value in re.findall(r"(Invoice|Total): (\S+)", request.prompt):
        if key == "Invoice" or not items:
            items.append({"invoice": "", "total": ""})
        items[-1][key.lower()] = value
    return json.dumps({"items": items})


@pytest.mark.parametrize("filler", [1, 8, 60])
def test_no_item_is_cut_in_two(run, filler):
    text = "\n\n".join(
        f"Invoice: A{n}\n\n{'Work as agreed. ' * (filler + n % 7)}\n\nTotal: {n % 3}.00" for n in range(100)
    )
    found = run(extraction(columns=["invoice", "total"]), invoices, text)
    assert found == [{"invoice": f"A{n}", "total": f"{n % 3}.00"} for n in range(100)]


def test_each_row_of_a_long_table_is_read_once_under_its_header_and_has_its_page(run, provider, tmp_path):
    rows = [[f"INV{n}", f"{n}.50"] for n in range(150)]
    pages = table([["Invoice", "Amount"], *rows[:50]]), table(rows[50:100]), table(rows[100:])
    (tmp_path / "a.pdf").write_bytes(printed(*pages))

    def read(request):
        return json.dumps({"items": [{"id": id} for id in re.findall(r"INV\d+", request.prompt)]})

    found = run(extraction(columns=["id"], pages=True), read, [File(tmp_path / "a.pdf"), "And INV900."])
    assert found[:-1] == [{"id": f"INV{n}", "source": "a.pdf", "page": 1 + n // 50} for n in range(150)]
    assert found[-1] == {"id": "INV900", "source": None, "page": None}
    assert len(provider.requests) > 3 and all("Amount" in request.prompt for request in provider.requests)


def test_one_value_comes_from_the_whole_input_however_long(run, provider):
    def read(request):
        facts = " ".join(re.findall(r"(?:Invoice|Total): \w+", request.prompt))
        if not request.json.get("response_format"):
            return facts or "-"
        return json.dumps(json.loads(invoices(request))["items"][0])

    for length, calls in ((10, 1), (900, 6)):
        text = f"Invoice: A1\n\n{'Work as agreed. ' * length}\n\nTotal: 9"
        assert run(extraction(columns=["invoice", "total"], one=True), read, text) == {
            "invoice": "A1",
            "total": "9",
        }
        assert min(len(provider.requests), 6) == calls


@pytest.mark.long
def test_a_photo_is_extracted_from(run, tmp_path):
    (tmp_path / "a.png").write_bytes(saved(scan("Invoice: A17", "Total: 90.50")))
    found = run(extraction(columns=["invoice", "total"], pages=True), invoices, File(tmp_path / "a.png"))
    assert found == [{"invoice": "A17", "total": "90.50", "source": "a.png", "page": 1}]


def test_a_step_says_what_it_guessed_of_a_file(client, provider, tmp_path):
    (tmp_path / "a.txt").write_bytes("Café crème".encode("cp1252"))
    provider.on("default", lambda request: request.prompt)
    run = client.submit(Workflow("text", [summary()]), {"text": File(tmp_path / "a.txt")})
    assert run.result(120) == "Café crème"
    [warning] = [event.data["message"] for event in run.events() if event.type == "warning"]
    assert '"a.txt"' in warning and "1252" in warning


def test_a_file_inside_a_text_is_refused_by_a_task_that_cannot_open_it(run, provider, tmp_path):
    (tmp_path / "a.txt").write_text("Total: 9")
    text = "Read {{ inputs.text }}"
    for task, fix in [
        (PromptTask("t", text), "FileLoaderTask"),
        (ExtractionTask("t", text, columns=["total"]), "in a list"),
        (TextSummaryTask("t", text), "in a list"),
    ]:
        with pytest.raises(RunFailed, match=f"only a reference.*{fix}"):
            run(task, invoices, File(tmp_path / "a.txt"))
        assert not provider.requests


def test_a_piece_whose_reply_is_cut_off_is_split(run):
    def handler(request):
        return (
            Reply('{"items": [', finish="length") if request.prompt.count("Person") > 12 else people(request)
        )

    assert len(run(extraction(columns=["name", "age"]), handler, "\n".join(PEOPLE[:30]))) == 30
    with pytest.raises(RunFailed, match="token limit"):
        run(extraction(columns=["name"]), lambda request: Reply("{", finish="length"), "\n".join(PEOPLE[:30]))


def test_every_piece_of_a_table_has_its_column_names(run, provider, tmp_path):
    (tmp_path / "a.csv").write_text("who;years\n" + "".join(f"P{n};{n}\n" for n in range(200)))
    run(extraction(columns=["name"]), people, File(tmp_path / "a.csv"))
    assert len(provider.requests) > 1
    assert all(re.fullmatch(r"(who: P(\d+)\nyears: \2\s*)+", request.prompt) for request in provider.requests)


@pytest.mark.parametrize("schema", [Person, list[Person]])
def test_objects_are_validated_and_a_wrong_one_is_asked_for_again(run, schema):
    replies = [{"items": [{"age": 3, "home": {"city": "Faro"}}, {"age": 4}]}, {"items": [{"age": "three"}]}]
    found = run(extraction(output_schema=schema), lambda request: json.dumps(replies.pop()), "Two children.")
    assert found == [{"age": 3, "home": {"city": "Faro"}}, {"age": 4, "home": None}]


def test_csv_keeps_quotes_commas_and_breaks(run):
    row = {"who, exactly": 'Ann "Red" O\'Neil, Jr', "note": "two\nlines", "id": "007", "sum": "=A1+1"}
    text = run(
        extraction(columns=list(row), format="csv"), lambda request: json.dumps({"items": [row]}), "Ann"
    )
    assert list(csv.DictReader(io.StringIO(text))) == [row | {"sum": "'=A1+1"}]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns": ["a", "a"]},
        {"columns": "a", "output_schema": Person},
        {"output_schema": Person, "format": "csv"},
    ],
)
def test_an_extraction_with_no_clear_shape_is_refused_at_submit(client, options):
    with pytest.raises(DefinitionError, match="columns"):
        client.submit(Workflow("text", [extraction(**options)]), {"text": ""})


@given(st.lists(st.text('=+-@;,\t\r\n "a(', max_size=8), min_size=2, max_size=2), st.sampled_from(",;\t"))
def test_no_cell_starts_a_formula_whichever_separator_the_reader_expects(cells, written_with):
    text = cells_to_csv([["=a", "b"], cells], written_with)
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
            assert not any(cell.lstrip(" ").startswith(tuple("=+-@")) for cell in row)


def test_a_number_in_csv_stays_a_number():
    assert to_csv(["a", "b"], [{"a": "-5.5", "b": "-5+5"}]) == "a,b\r\n-5.5,'-5+5\r\n"


@given(st.text("ab 1.\n漢🙂", max_size=600), st.integers(32, 100))
def test_pieces_fit_and_lose_nothing_but_white_space(text, size):
    parts = list(pieces(text, size))
    assert all(tokens_in(part) <= size for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())
