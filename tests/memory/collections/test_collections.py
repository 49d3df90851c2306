"""Collections without workers, on every vector store. Set STRETTO_TEST_QDRANT_URL to add a server."""

import json
import os
import threading
from datetime import date

import pytest
from qdrant_client import QdrantClient

from stretto_drivers.errors import PassingError, StrettoError
from stretto_memory.blobs import FolderStore
from stretto_memory.collections import metadata as filters
from stretto_memory.collections import reindexing, words
from stretto_memory.collections.collection import Access
from stretto_memory.collections.indexing import Given
from stretto_memory.errors import NotInMemory, Unreadable
from stretto_memory.locks import file_locks
from stretto_memory.memory import TaskMemory
from stretto_memory.vectors import open_vectors
from stretto_memory.vectors.base import Index, Point, point_id
from stretto_memory.vectors.server import ServerStore
from tests.memory.test_task_memory import Words
from tests.support.documents import pdf
from tests.support.office import xlsx

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Payload indexes have no effect", "ignore:Api key is used"),
]

URL = os.environ.get("STRETTO_TEST_QDRANT_URL")


class Shelf:
    """A collection with an embedder, and short ways to call them."""

    def __init__(self, memory, file, name="docs"):
        self.memory, self.file = memory, file
        self.stored, self.embedder = memory.collection(name), Words(chunk_chars=200)

    def put(self, documents, metadata=None, **options):
        metadata = metadata or {}
        given = [
            Given(id, self.file(id, text, **options), metadata.get(id, {})) for id, text in documents.items()
        ]
        self.embedder.calls.clear()
        return self.stored.put(given, self.embedder)

    def reindex(self, embedder):
        return reindexing.Reindexing(self.stored.catalog, reindexing.begin(self.stored.catalog)[0], embedder)

    @property
    def embedded(self):
        return [text for call in self.embedder.calls for text in call]

    def search(self, text, limit=100, **where):
        where = filters.checked(where, "where")
        return self.stored.search(text, self.embedder.vector(text), self.embedder.model, where, limit)[0]

    def found(self, text, key="source", **where):
        return [hit[key] for hit in self.search(text, **where)]


@pytest.fixture(params=["edge", "client", *(["url"] if URL else [])])
def store(request, tmp_path):
    if request.param == "client":
        return ServerStore(QdrantClient(":memory:"))
    return open_vectors(URL if request.param == "url" else None, "QDRANT_API_KEY", tmp_path)


def memory_in(home, store, prefix="", **options):
    return TaskMemory(
        FolderStore(home / "blobs"), lambda: store, file_locks(home / "locks"), prefix=prefix, **options
    )


@pytest.fixture
def docs(tmp_path, store, file):
    return Shelf(memory_in(tmp_path, store), file)


def test_a_hit_names_its_document_page_heading_and_metadata(docs):
    text = "# Leave\n\nAsk early.\n\n## Illness\n\nBring a doctor's note."
    docs.put(
        {"leave.md": text, "rent.pdf": pdf("Cover", "Rent is due monthly")}, {"leave.md": {"team": "hr"}}
    )
    assert docs.search("doctor")[0] | {"score": 0} == {
        "text": "# Leave\n## Illness\n\nBring a doctor's note.",
        "score": 0,
        "source": "leave.md",
        "position": 1,
        "page": None,
        "heading": "Illness",
        "metadata": {"team": "hr"},
    }
    assert docs.found("when is the rent due", "page")[0] == 2


def test_codes_and_names_come_first_however_much_the_vectors_prefer_others(docs):
    texts = {f"{n}.md": f"What does the error ERR_{n} mean? Ask who is on call." for n in range(4100, 4180)}
    texts |= {"code.md": "Fan stalled, logged as ERR_417.", "name.md": "Keys: Zofia Quennell."}
    docs.put(texts | {"ja.md": "倉庫は毎朝九時に開きます。ログはE-22です。"})
    same = docs.embedder.vector("error mean call")
    docs.embedder.vector = lambda text: same
    asked = [
        "ERR_417",
        "err_417",
        "What does the error ERR_417 mean?",
        "quennell",
        "Ask who is Quennell on call",
        "倉庫",
        "E-22",
    ]
    assert [docs.found(query)[0] for query in asked] == [*["code.md"] * 3, *["name.md"] * 2, *["ja.md"] * 2]
    assert len(docs.search("the", limit=3)) == 3  # a stop word alone still has its nearest vectors


def test_a_filter_matches_every_key_and_any_of_a_list(docs):
    metadata = {
        "a": {"team": "hr", "year": 2030, 'x."y[]': True},
        "b": {"team": ["it", "ops"], "year": "2030"},
    }
    docs.put(dict.fromkeys("abc", "the plan"), metadata)
    filters = [
        {"team": "ops"},
        {"team": ["hr", "it"]},
        {"year": 2030.0},
        {'x."y[]': True},
        {"team": "it", "year": 2030},
        {"team": []},
        {"team": None},
    ]
    assert [sorted(docs.found("plan", **where)) for where in filters] == [
        ["b"],
        ["a", "b"],
        ["a"],
        ["a"],
        [],
        [],
        [],
    ]


def test_a_range_matches_numbers_and_dates(docs):
    metadata = {
        "a": {"year": 2023, "signed": "2024-12-31T15:00:00"},
        "b": {"year": [1999, 2024.5], "signed": "2025-01-01"},
        "c": {"year": "2030", "other": 2030, "signed": "soon"},
    }
    docs.put(dict.fromkeys("abc", "the plan"), metadata)
    for where, expected in [
        ({"year": {"gte": 2024}}, ["b"]),
        ({"year": {"gt": 2000, "lt": 2024}}, ["a"]),
        ({"year": {"lt": 2023}}, ["b"]),
        ({"signed": {"lte": date(2024, 12, 31)}}, ["a"]),
        ({"signed": {"gt": "2024-12-31"}}, ["b"]),
        ({"signed": {"lt": "2024-12-31T16:30+02:00"}}, []),
        ({"signed": {"gte": "2024-01-01"}, "year": 2023}, ["a"]),
    ]:
        assert sorted(docs.found("plan", **where)) == expected, where
    for bounds in ({"$gte": 1}, {}, {"gt": "May"}, {"gt": 1, "lt": "2024-01-01"}, {"gt": True}):
        with pytest.raises(StrettoError, match=r'in `where`.*"year"'):
            docs.found("plan", year=bounds)


def test_signs_belong_to_a_name_and_a_letterhead_is_not_lifted_over_the_answer(docs):
    docs.put({"ada": "Knows C# well.", "bo": "Knows C++ well.", "cy": "Knows C well."})
    assert [docs.found(query)[0] for query in ("who knows C#", "C++", "who here knows C")] == [
        "ada",
        "bo",
        "cy",
    ]
    letters = {f"letter{n}": f"Acme Limited, {n} High Street" for n in range(3)}
    docs.put(letters | {"terms": "The notice period is two months."})
    assert docs.found("How long is the notice period at Acme?")[0] == "terms"


def test_access_changes_at_once_and_neither_a_slower_call_nor_a_new_text_widens_it(docs):
    docs.put({"pay.md": "salary"}, {"pay.md": {"readers": ["ann", "bob"]}})
    docs.stored.set_access({"pay.md": Access({"readers": ["ann", "eve"]}, True)}, as_of=5)
    docs.put({"pay.md": "stale salary"}, {"pay.md": {"readers": ["ann", "bob"]}})
    docs.stored.remove(["pay.md"], as_of=4)
    assert [docs.found("salary", "text", readers=name) for name in ("ann", "bob", "eve")] == [
        ["salary"],
        [],
        [],
    ]
    given = Given("pay.md", docs.file("pay.md", "new salary"))
    docs.stored.put([given], docs.embedder, as_of=6)
    assert docs.stored.handle().private
    docs.stored.put([given._replace(public=True)], docs.embedder, as_of=7)
    assert not docs.stored.handle().private


def test_a_search_finishes_a_change_of_access_whose_writer_died(docs, store, monkeypatch):
    docs.put({"pay.md": "salary"}, {"pay.md": {"reader": "bob"}})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store, "update", lambda *_: 1 / 0)
        docs.stored.set_access({"pay.md": Access({"reader": "ann"}, None, widens=True)}, as_of=1)
    assert [docs.found("salary", reader=name) for name in ("bob", "ann")] == [[], ["pay.md"]]


def test_the_old_index_serves_until_the_new_one_has_every_change(docs):
    docs.put({name: f"{name} door" for name in "abcd"}, {"d": {"n": 1}})
    newer = Words("newer", 300, chunk_chars=200)
    building = docs.reindex(newer)
    building.add(["a", "b", "d"])
    docs.put({"a": "rewritten door", "e": "e door"})
    docs.stored.remove(["b"])
    docs.stored.set_access({"d": Access({"n": 2}, None, widens=True)}, 0)
    expected = ["c door", "d door", "e door", "rewritten door"]
    assert sorted(docs.found("door", "text")) == expected
    building.finish()
    building.finish()
    docs.embedder = newer
    assert (sorted(docs.found("door", "text")), docs.found("door", n=2)) == (expected, ["d"])


def test_a_reindex_that_lacks_a_document_does_not_switch(docs, tmp_path):
    docs.put({"a": "red door"})
    overtaken, building = docs.reindex(Words("newer")), docs.reindex(Words("newer"))
    next(tmp_path.glob("blobs/collections/*/content/*/*")).unlink()
    with pytest.raises(Unreadable, match=r'keeps its old index.*"a"'):
        building.finish()
    with pytest.raises(StrettoError, match="later reindex"):
        overtaken.finish()
    assert docs.found("door") == ["a"]


def test_one_put_writes_no_more_to_a_large_collection(tmp_path, file, monkeypatch):
    store, put, sizes, costs = ServerStore(QdrantClient(":memory:")), FolderStore.put, [], []
    docs, empty = Shelf(memory_in(tmp_path, store), file), file("a.md", "")
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(FolderStore, "put", lambda *given: (put(*given), sizes.append(given[2].tell())))
    for count in (100, 1600):
        docs.stored.put([Given(str(n), empty) for n in range(count)], docs.embedder)
        sizes.clear()
        docs.put({f"after {count}": "red door"})
        costs.append(sum(sizes))
    assert costs[1] < 1.5 * costs[0] and len(docs.stored.entries()) == 1602


def test_a_collection_in_the_first_format_keeps_its_vectors_and_gains_ranges(docs, store, tmp_path):
    about, folder = {"year": 2030}, tmp_path / "blobs" / docs.stored.catalog.folder
    entry = {"version": "v", "digest": "d", "mime": "text/plain", "size": 8, "name": "a", "chunks": 1}
    for key, record in {
        "head": {"index": "old", "manifest": "m", "model": "words", "dimensions": 256, "chunks": 1},
        "manifests/m/entries": {"entries": {"a": entry | {"metadata": about}}},
    }.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_text(json.dumps(record | {"format": 1}))
    payload = {"text": "red door", "source": "a", "version": "v", "metadata": about, "position": 0}
    point = Point(
        point_id("v", 0), docs.embedder.vector("red door"), payload | {"page": None, "heading": None}
    )
    store.add(
        Index("old", "words", 256, True, True), [point._replace(sparse=words.document_vector("red door"))]
    )
    assert docs.found("door", year={"gt": 2029}) == ["a"]
    docs.put({"b": "green door"})
    assert sorted(docs.found("door")) == sorted(docs.stored.entries()) == ["a", "b"]
    assert not (folder / "manifests").exists()


def test_erased_documents_leave_no_text_on_disk(docs, store, file, tmp_path):
    docs.put({"kept.md": "red door"})
    Shelf(memory_in(tmp_path, store, tags={"user": "erin"}), file).put({"cv.md": "door XQZPASSPORT"})
    docs.memory.expire_run("a")
    assert docs.memory.erase({"user": "erin"})["documents"] == 1
    assert docs.found("door") == ["kept.md"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"XQZPASS" in path.read_bytes()]


def test_only_chunks_that_changed_are_embedded_again(docs):
    lines = [f"Rule {n} says that the desk of room {n} stays tidy." for n in range(120)]
    docs.put({"rules.txt": "\n\n".join(lines)})
    total = len(docs.embedded)
    docs.put({"rules.txt": "\n\n".join([*lines, "Dogs are welcome."])})
    assert total > 30 and len(docs.embedded) == 1 and "Dogs" in docs.embedded[0]
    text = "\n\n".join(["A new first rule, which moves all the others down.", *lines])
    docs.put({"rules.txt": text})
    assert len(docs.embedded) < total / 4
    docs.put({"renamed.txt": text}, {"renamed.txt": {"new": 1}})
    assert docs.embedded == []
    assert "Dogs" not in "".join(docs.found("Dogs", "text"))


def test_a_row_is_never_merged_with_another(docs):
    book = xlsx(Stock=[["item"], ["lamp"], ["desk"]], Plan=[["a", "a"], [1, 2]])
    docs.put({"a.csv": "item\ncup\nmug", "b.json": '[{"item": "pen"}, {"item": "ink"}]', "c.xlsx": book})
    assert docs.embedded[:6] == [f"item: {name}" for name in ("cup", "mug", "pen", "ink", "lamp", "desk")]
    assert docs.found("desk", "heading")[0] == "Stock"
    assert docs.embedded[6].startswith("## Plan\n\n| a | a |")  # it gives no rows, but is still found


def test_a_bad_file_is_reported_and_its_id_keeps_what_it_held(docs):
    docs.put({"a.pdf": pdf("Old terms")})
    outcome = docs.put({"a.pdf": b"junk", "b.md": "New terms", "empty.md": ""})
    assert list(outcome.failed) == ["a.pdf"] and "not a readable PDF" in outcome.failed["a.pdf"]
    assert sorted(docs.found("terms", "text")) == ["New terms", "Old terms"]
    assert sorted(docs.stored.entries()) == ["a.pdf", "b.md", "empty.md"]


def version(word):
    return {"a.json": str([{"part": f"{word} {n}"} for n in range(3)]).replace("'", '"')}


def whole(word):
    return [f"part: {word} {n}" for n in range(3)]


@pytest.mark.parametrize(("dies_in", "survivor"), [("add", "old"), ("remove", "new")])
def test_a_writer_that_dies_leaves_one_whole_version_and_the_next_clears_up(
    docs, store, monkeypatch, tmp_path, dies_in, survivor
):
    docs.put(version("old"))
    add = store.add

    def die(index, *rest):
        if dies_in == "add":
            add(index, [next(rest[0])])
        raise PassingError("killed")

    with monkeypatch.context() as patch, pytest.raises(PassingError):
        patch.setattr(store, dies_in, die)
        docs.put(version("new"))
    assert sorted(docs.found("part", "text")) == whole(survivor)
    docs.put(version("last"))
    assert sorted(docs.found("part", "text")) == whole("last")
    assert len(list(tmp_path.glob("blobs/collections/*/content/*"))) == 1


def test_a_search_that_overlaps_a_change_is_made_again(docs, store, monkeypatch):
    docs.put(version("old"))
    search, add = store.search, store.add
    half_written, searched = threading.Event(), threading.Event()
    writer = threading.Thread(target=docs.put, args=[version("new")])

    def slow_add(index, points):
        add(index, [next(points)])
        half_written.set()
        searched.wait(60)
        add(index, points)

    def late_search(*arguments):
        if half_written.is_set():
            return search(*arguments)
        writer.start()
        half_written.wait(60)
        mixed = search(*arguments)
        assert len(mixed) == 4
        searched.set()
        writer.join()
        return mixed

    monkeypatch.setattr(store, "add", slow_add)
    monkeypatch.setattr(store, "search", late_search)
    assert sorted(docs.found("part", "text")) == whole("new")


def test_another_model_or_lost_vectors_are_refused_until_the_kept_copies_are_indexed_again(docs, store):
    docs.put({"a.md": "red door"}, {"a.md": {"n": 1}})
    store.drop(docs.stored.catalog.head().live.index)
    for cause, embedder in (("not in Qdrant", docs.embedder), ("embedded by words", Words("newer", 300))):
        docs.embedder = embedder
        for act in (lambda: docs.search("door"), lambda: docs.put({"b.md": "gate"})):
            with pytest.raises(StrettoError, match=f"{cause}.*reindex"):
                act()
    docs.reindex(docs.embedder).finish()
    assert docs.found("door", n=1) == ["a.md"]


def test_deleting_leaves_no_text_and_the_handle_follows_every_change(docs, tmp_path):
    docs.put({"a.md": "red door"})
    handles = [docs.memory.find("docs")]
    docs.put({"b.md": "green gate"}, private=True)
    handles.append(docs.memory.find("docs"))
    docs.stored.remove(["b.md", "never there"])
    handles.append(docs.memory.find("docs"))
    assert [each.private for each in handles] == [False, True, False]
    assert len({each.digest for each in handles}) == 3
    assert (docs.found("gate"), docs.memory.collections()) == (["a.md"], ["docs"])
    docs.memory.delete("docs")
    assert (
        docs.memory.collections()
        == list(tmp_path.glob("blobs/collections/*"))
        == list(tmp_path.glob("vectors/1/*"))
        == []
    )
    with pytest.raises(NotInMemory, match='no collection "docs"'):
        docs.search("door")


def test_each_prefix_has_names_of_its_own(docs, store, file, tmp_path):
    other = Shelf(memory_in(tmp_path, store, "acme"), file)
    docs.memory.store("notes", b"ours", "text/plain")
    docs.put({"a.md": "red door"})
    assert (other.memory.find("docs"), other.memory.find("notes"), other.memory.collections()) == (
        None,
        None,
        [],
    )
    assert not other.memory.names.is_near_one("note")
    other.put({"b.md": "blue door"})
    assert (docs.found("door"), other.found("door")) == (["a.md"], ["b.md"])
    other.memory.delete("docs")
    assert docs.found("door") == ["a.md"] and not docs.memory.names.was_deleted("docs")


def test_a_name_is_a_namespace_or_a_collection_and_a_namespace_refuses_what_it_cannot_read(docs):
    docs.put({"a.md": "red door"})
    with pytest.raises(StrettoError, match="is a collection"):
        docs.memory.store("docs", b"x", "text/plain")
    kept = docs.memory.store("notes", b"kept", "text/plain")
    with pytest.raises(StrettoError, match="is a namespace"):
        Shelf(docs.memory, docs.file, "notes").put({"a.md": "x"})
    with pytest.raises(Unreadable, match="no text"):
        docs.memory.store("notes", pdf(None), "application/pdf", name="scan.pdf")
    assert docs.memory.find("notes") == kept and kept.text() == "kept"
