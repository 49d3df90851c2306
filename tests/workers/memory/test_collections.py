"""Collections on real pools: the client, the tasks, the tools and the command line."""

import asyncio
import json
import os
import random
import subprocess
import sys
import time

import pytest

from stretto import (
    Agent,
    AsyncClient,
    DefinitionError,
    File,
    IndexTask,
    NotInMemory,
    RagTask,
    RetrievalTask,
    RunFailed,
    Stored,
    StrettoError,
    Workflow,
)
from stretto.tools import QueryTool
from tests.support.cluster import Cluster, aliases
from tests.support.documents import pdf
from tests.support.office import slides
from tests.support.provider import Raw, Reply

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider)
    models["safe"] = {"model": "safe", "base_url": provider.url, "trusted": True}
    models["barred"] = {"model": "barred", "base_url": provider.url}
    models["single"] = {"model": "single", "base_url": provider.url, "options": {"max_batch": 1}}
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        yield running.pools("prompt", "prompt")


@pytest.fixture(scope="module")
def handbook(cluster):
    docs = cluster.client.memory.collection("handbook")
    docs.put("leave.md", "# Leave\n\nStaff have thirty days off.", metadata={"team": "hr"})
    docs.put("oncall.pdf", pdf("Cover", "Engineers have five days off after ERR_417."), {"team": "it"})
    return docs


def run_one(client, task, **inputs):
    return client.run(Workflow("w", [task]), inputs, timeout=120)


def embedded(provider, alias="embedding"):
    return [text for request in provider.to(alias) for text in request.json["input"]]


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def test_sync_follows_a_folder_and_one_bad_file_stops_nothing(client, provider, tmp_path):
    notes = {f"notes/{n}.txt": f"Note number {n}" for n in range(10)}
    good = notes | {"deck.pptx": slides(("Launch", "In May")), "mixed.txt": "Café".encode("cp1252")}
    fill(tmp_path, good | {"bad.pdf": "junk", "logo.png": "x", ".git/HEAD": "x", "~$deck.pptx": "x"})
    (tmp_path / "link.txt").symlink_to("nowhere")
    docs = client.memory.collection("folder")
    docs.put("by hand", [{"row": 1}, {"row": 2}])
    report = docs.sync(tmp_path, metadata=lambda path: {"kind": path.suffix})
    assert (sorted(report.added), report.changed, report.removed) == (sorted(good), [], [])
    assert sorted(report.failed) == ["bad.pdf", "link.txt", "logo.png"] and "PNG" in report.failed["logo.png"]
    assert list(report.warnings) == ["mixed.txt"]
    assert [hit["heading"] for hit in docs.search("note", where={"kind": ".pptx"})] == ["Launch"]

    before = len(embedded(provider))
    for name in report.failed:
        (tmp_path / name).unlink()
    (tmp_path / "notes/0.txt").rename(tmp_path / "zero.txt")
    fill(tmp_path, {"notes/1.txt": "Rewritten"})
    report = docs.sync(tmp_path)
    assert (report.added, report.changed, report.removed) == (["zero.txt"], ["notes/1.txt"], ["notes/0.txt"])
    assert embedded(provider)[before:] == ["Rewritten"]
    assert docs.search("Rewritten")[0]["metadata"] == {"kind": ".txt"}
    assert docs.start_sync(tmp_path).run is None
    with pytest.raises(StrettoError, match="not a folder"):
        docs.sync(tmp_path / "unmounted")
    docs.delete("zero.txt")
    assert docs.ids() == sorted({*good, "by hand"} - {"notes/0.txt"})
    assert docs.reindex().changed and docs.search("Rewritten")[0]["source"] == "notes/1.txt"


def test_a_sync_that_would_empty_the_collection_is_refused(client, tmp_path):
    names = [f"{n}.md" for n in range(4)]
    fill(tmp_path, {name: name for name in names} | {"node_modules/a.md": "x", "b.log": "x"})
    docs, exclude = client.memory.collection("mounted"), ["node_modules/", "*.log"]
    assert docs.sync(tmp_path, exclude=exclude, dry_run=True).added == names and docs.ids() == []
    assert docs.sync(tmp_path, exclude=exclude).added == names
    (bare := tmp_path / "bare").mkdir()
    with pytest.raises(StrettoError, match=r"remove 4 of the 4.*max_removed"):
        docs.sync(bare)
    assert docs.sync(bare, dry_run=True).removed == docs.ids() == names
    fill(bare, {f"moved/{name}": name for name in names})
    assert docs.sync(bare).removed == names  # a file that has only moved is not lost
    assert len(docs.sync(bare, exclude="moved/", max_removed=1).removed) == 4 and docs.ids() == []


def test_files_that_lose_their_content_or_their_format_count_as_removed(client, tmp_path):
    names = [f"{n}.md" for n in range(3)]
    fill(tmp_path, dict.fromkeys(names, "Thirty days of leave."))
    docs = client.memory.collection("damaged")
    docs.sync(tmp_path)
    fill(tmp_path, dict.fromkeys(names, ""))
    with pytest.raises(StrettoError, match=r"remove 3 of the 3.*not empty"):
        docs.sync(tmp_path)
    fill(other := tmp_path / "other", {f"{n}.pdf": "Thirty days of leave." for n in range(3)})
    with pytest.raises(StrettoError, match="remove 3 of the 3"):
        docs.sync(other)
    assert len(docs.search("leave")) == 3


def test_a_reader_is_revoked_though_the_file_is_unreadable_and_a_rename_stays_private(client, tmp_path):
    docs = client.memory.collection("pay", model="safe")
    fill(tmp_path, {"pay.json": '[{"salary": 900}]', "plan.md": "salary plan"})
    docs.sync(tmp_path, {"readers": ["ann", "bob"]})
    fill(tmp_path, {"pay.json": '[{"salary": 9'})
    report = docs.sync(tmp_path, {"readers": ["ann"]}, private=True)
    assert (list(report.failed), report.changed) == (["pay.json"], ["plan.md"])
    assert [len(docs.search("salary", {"readers": name})) for name in ("ann", "bob")] == [2, 0]
    (tmp_path / "plan.md").rename(tmp_path / "moved.md")
    docs.sync(tmp_path)
    assert [(entry.private, entry.metadata) for entry in docs._stored.entries().values()] == 2 * [
        (True, {"readers": ["ann"]})
    ]


def test_searches_go_on_through_a_reindex_that_fails_and_follow_one_that_succeeds(client, provider):
    docs, during = client.memory.collection("moving"), []
    docs.put("leave", "Staff have thirty days of leave.")

    def refuse(request):
        during.append(docs.search("leave"))
        return Raw(401, {"error": {"message": "bad key"}})

    provider.on("barred", refuse)
    with pytest.raises(RunFailed):
        docs.reindex(model="barred")
    assert during and all(during) and docs.search("leave") == during[0]
    assert client.memory.collection("moving").reindex(model="safe").changed == ["leave"]
    docs.put("more", "Interns have none.")
    assert run_one(client, RetrievalTask("r", "interns", "moving", limit=1))[0]["source"] == "more"
    assert embedded(provider, "safe")[-2:] == ["Interns have none.", "interns"]


def test_with_kills_and_edits_at_random_a_search_finds_every_other_document(new_cluster, provider, tmp_path):
    models = aliases(provider) | {"next": {"model": "next", "base_url": provider.url}}
    cluster, dice = new_cluster(models=models, lease=2, max_crashes=50), random.Random(3)
    docs, workers = cluster.client.memory.collection("kb"), [cluster.worker("prompt") for _ in range(2)]
    steady = {f"steady/{n}.md": f"Rule {n} stands." for n in range(20)}
    (folder := tmp_path / "kb").mkdir()
    fill(folder, steady)
    docs.sync(folder)
    for turn in range(6):
        fill(folder, {f"edited/{n}.md": f"Rule {n} of turn {turn}." for n in dice.sample(range(30), 15)})
        changes = [docs._start_reindex(dice.choice(["embedding", "next"])), docs.start_sync(folder)]
        time.sleep(dice.uniform(0, 0.4))
        cluster.kill(workers.pop(dice.randrange(2)))
        workers.append(cluster.worker("prompt"))
        going = True
        while going:
            going = any(each.run.status() != "succeeded" for each in changes)
            assert all(each.run.status() != "failed" for each in changes)
            sources = [hit["source"] for hit in docs.search("rule", limit=100)]
            assert set(steady) <= set(sources) and len(sources) == len(set(sources))
    texts = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.glob("*/*")}
    assert {hit["source"]: hit["text"] for hit in docs.search("rule", limit=100)} == texts


def test_an_attempt_that_breaks_off_pays_for_no_chunk_twice(client, provider):
    provider.on("single", lambda request: Raw(500, {}) if len(provider.to("single")) == 3 else None)
    client.memory.collection("retried", model="single").put("rows", [{"n": n} for n in range(4)])
    assert embedded(provider, "single") == ["n: 0", "n: 1", "n: 2", "n: 2", "n: 3"]


def test_bad_arguments_are_refused_with_the_fix(client, handbook, tmp_path):
    for act, cause in [
        (lambda: handbook.put("scan.pdf", pdf(None)), "no text"),
        (lambda: handbook.put("", "text"), "id is text"),
        (lambda: handbook.put("a", tmp_path), r"File\(path\)"),
        (lambda: handbook.put("a", File(tmp_path / "missing")), "cannot read the file"),
        (lambda: handbook.put("a", "text", {"n": {"deep": 1}}), "cannot be matched"),
        (lambda: handbook.search("days", where="hr"), "`where` is a dict"),
        (lambda: handbook.search(" "), "query is empty"),
        (lambda: handbook.search(vector=[1.0]), "1 dimensions"),
        (lambda: client.memory.collection("nothing").search("days"), "no collection"),
        (
            lambda: run_one(client, RetrievalTask("r", "x", ["handbook", "some text"], where={"a": 1})),
            "filters collections",
        ),
    ]:
        with pytest.raises(StrettoError, match=cause):
            act()
    assert handbook.ids() == ["leave.md", "oncall.pdf"]


def test_rag_cites_document_and_page_within_its_filter(client, provider, handbook):
    provider.on("default", lambda request: request.prompt)
    task = RagTask("reply", "How many days off?", "handbook", limit=1, where={"team": "{{ inputs.team }}"})
    found = run_one(client, task, team="it")
    assert [(hit["collection"], hit["source"], hit["page"]) for hit in found["sources"]] == [
        ("handbook", "oncall.pdf", 2)
    ]
    assert "(oncall.pdf, page 2)" in found["answer"] and "thirty" not in found["answer"]
    with pytest.raises(RunFailed, match="no document matches"):
        run_one(client, task, team="sales")


def test_a_collection_is_searched_beside_other_sources(client, handbook):
    hits = run_one(
        client, RetrievalTask("r", "days off", ["handbook", "Interns have two days off."], limit=3)
    )
    assert {hit["source"] for hit in hits} == {"leave.md", "oncall.pdf", "1"}


def test_an_agent_may_query_only_a_collection_that_it_was_given(client, provider, handbook):
    def model(request):
        if request.json["messages"][-1]["role"] == "tool":
            return request.json["messages"][-1]["content"]
        if tools := request.json.get("tools"):
            return Reply(
                tool_calls=[
                    (tools[0]["function"]["name"], {"query": "days off", "artifact_namespace": "handbook"})
                ]
            )
        return request.prompt

    provider.on("default", model)
    tools = [QueryTool(where={"team": "hr"})]
    told = client.run(
        Agent("a", input="Look in {{ inputs.docs }}.", tools=tools), {"docs": Stored("handbook")}, timeout=120
    )
    assert "thirty" in told and "five" not in told
    assert "was not given" in client.run(Agent("a", input="Look around.", tools=tools), timeout=120)


def test_a_private_document_reaches_no_untrusted_model(client, provider, tmp_path):
    with pytest.raises((DefinitionError, RunFailed), match="not trusted"):
        client.memory.collection("diary").put("a", "secret orchids", private=True)
    docs = client.memory.collection("diary", model="safe")
    fill(tmp_path, {"a.txt": "secret orchids"})
    docs.sync(tmp_path, private=True)
    fill(tmp_path, {"a.txt": "more secret orchids"})
    assert docs.sync(tmp_path).changed == ["a.txt"]  # and it stays private
    with pytest.raises(RunFailed, match="not trusted"):
        run_one(client, RagTask("reply", "flowers", "diary", embedding="safe"))
    assert (
        "orchids"
        in run_one(client, RagTask("reply", "flowers", "diary", embedding="safe", model="safe"))["answer"]
    )
    assert not any(
        "orchids" in json.dumps(request.json)
        for alias in ("default", "embedding")
        for request in provider.to(alias)
    )


def test_a_workflow_indexes_and_reuse_notices(client):
    index = IndexTask("put", "news", [{"id": "today", "content": "{{ inputs.text }}"}])
    ask = Workflow("ask", [RetrievalTask("r", "weather", "news", limit=1)])
    assert run_one(client, index, text="Rain") == {"failed": {}, "warnings": {}}
    first = client.submit(ask)
    assert first.result(120)[0]["text"] == "Rain"
    run_one(client, index, text="Sun")
    assert client.run(ask, reuse=first, timeout=120)[0]["text"] == "Sun"


def test_a_deleted_or_mistyped_name_is_never_searched_as_text(client, handbook):
    client.memory.store("old policy", "text")
    client.memory.delete("old policy")
    for name, cause in (
        ("old policy", "was deleted"),
        ("hanbdook", "near the name"),
        ("Handbook", "near the name"),
    ):
        with pytest.raises(RunFailed, match=cause):
            run_one(client, RetrievalTask("r", "policy", [name, "handbook"]))


def test_the_async_client_has_the_same_calls(cluster, tmp_path):
    fill(tmp_path, {"a.txt": "red door"})

    async def use():
        async with AsyncClient(cluster.config) as client:
            docs = client.memory.collection("async")
            await docs.put("b", "green gate", {"n": 1})
            assert (await docs.sync(tmp_path)).added == ["a.txt"]
            assert [hit["source"] for hit in await docs.search("door", where={"n": 1})] == ["b"]
            await docs.delete("b")
            assert await docs.ids() == ["a.txt"] and "async" in await client.memory.collections()
            await client.memory.delete("async")
            with pytest.raises(NotInMemory):
                await docs.search("door")

    asyncio.run(use())


def test_the_command_line_syncs_searches_lists_and_deletes(cluster, tmp_path):
    def memory(*words):
        command = [sys.executable, "-m", "stretto", "memory", *map(str, words)]
        done = subprocess.run(
            command, env=os.environ | cluster.config.environment(), capture_output=True, text=True
        )
        return done.returncode, done.stdout, done.stderr

    fill(tmp_path, {"a.pdf": pdf("Cover", "Red door"), "b.md": "Green gate", "c.zip": "x"})
    code, out, err = memory("sync", "cli", tmp_path, "--metadata", "year:=2030")
    assert (code, out) == (1, "2 added, 0 changed, 0 removed, 1 failed\n") and "c.zip: the ZIP format" in err
    assert memory("search", "cli", "door", "--where", "year:=2030")[1].startswith("a.pdf, page 2 (")
    assert "would be removed: b.md" in memory("sync", "cli", tmp_path, "--exclude", "*.md", "--dry-run")[1]
    assert memory("reindex", "cli")[:2] == (0, "0 added, 2 changed, 0 removed, 0 failed\n")
    assert memory("delete", "cli", "typo.md")[0] == 1 and memory("delete", "cli", "a.pdf")[0] == 0
    assert memory("list", "cli")[:2] == (0, "b.md\n")
    assert memory("delete", "cli")[0] == 0 and "cli" not in cluster.client.memory.collections()
