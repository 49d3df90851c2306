"""TaskMemory and the retrieval tasks, on real pools."""

import threading

import pytest

import stretto
from stretto import (
    Artifact,
    CodeExecutionTask,
    Context,
    DefinitionError,
    File,
    FileLoaderTask,
    NotInMemory,
    RagTask,
    RetrievalTask,
    RunFailed,
    StrettoError,
    StructureRunTask,
    Workflow,
)
from stretto_workers.memory import sources
from tests.support.cluster import Cluster, aliases, until
from tests.support.documents import pdf
from tests.support.provider import Raw, embed, tokens

pytestmark = pytest.mark.long

FACT = "The spare key lies under the blue flowerpot."


def manual(topic):
    sections = [f"Section {n} on {topic}. " + "Filing matters and other chores. " * 40 for n in range(29)]
    return "\n\n".join([*sections, FACT * 30])


@pytest.fixture(scope="module")
def cluster(request, provider, tmp_path_factory):
    models = aliases(provider, "narrow", "other")
    models["narrow"] |= {"context_window": 1500, "max_output_tokens": 200}
    models["safe"] = {"model": "safe", "base_url": provider.url, "trusted": True}
    models["ranker"] = {"provider": "local"}
    with Cluster(tmp_path_factory.mktemp("home"), [request.module], models=models) as running:
        yield running.pools("prompt", "code")


@stretto.function
def same(value):
    return value


@stretto.function
def remember(context: Context, namespace, value):
    return context.memory.store(namespace, value)


@stretto.function
def use_memory(context: Context, namespace):
    hits = context.memory.search(namespace, "spare key", limit=1)
    loaded = context.memory.load(namespace)
    context.memory.delete(namespace)
    return [hits[0]["text"], loaded]


@stretto.function
def read_for_a_model(context: Context, backwards):
    """Reads a namespace as a tool does. It comes backwards, so that neither definition nor inputs name it."""
    step = context.memory._step
    return step.touch(step.memory.resolve(backwards[::-1])).text()


def reader(backwards, **options):
    return CodeExecutionTask(
        "read", read_for_a_model, args={"backwards": backwards}, pool="prompt", **options
    )


def run_one(client, task, **inputs):
    return client.run(Workflow("w", [task]), inputs, timeout=120)


def embedded(provider, word, model="embedding"):
    return [text for request in provider.to(model) for text in request.json["input"] if word in text]


def test_what_one_process_stores_off_prompt_another_finds_by_search(client):
    workflow = Workflow(
        "w",
        [
            CodeExecutionTask("page", same, args={"value": "{{ inputs.text }}"}, off_prompt=True),
            RetrievalTask("found", "Where is the spare key?", "{{ page }}", limit=2),
        ],
    )
    run = client.submit(workflow, {"text": manual("bees")})
    best, second = run.result(120)
    page = run.outputs()["page"]
    assert FACT in best["text"] and best["score"] >= second["score"] and best["source"] == page.namespace
    assert run.tasks()["page"].worker != run.tasks()["found"].worker
    assert client.memory.load(page.namespace) == manual("bees")
    assert FACT in client.memory.search(page.namespace, "spare key")[0]["text"]


@pytest.mark.parametrize("value", ["text", {"a": [1, None]}, 0, b"\xff"])
def test_an_off_prompt_output_of_any_type_loads_as_it_was(client, value):
    task = CodeExecutionTask("a", same, args={"value": "{{ inputs.value }}"}, off_prompt=True)
    assert client.memory.load(run_one(client, task, value=value)) == value


def test_the_file_loader_gives_a_dict_by_label(client, tmp_path):
    (tmp_path / "a.PDF").write_bytes(pdf("Rent"))
    (tmp_path / "b.csv").write_bytes(b"\xef\xbb\xbfid;qty\r\n007;2\r\n")
    task = FileLoaderTask("load", {"lease": "{{ inputs.a }}", "stock": "{{ inputs.b }}"})
    assert run_one(client, task, a=File(tmp_path / "a.PDF"), b=File(tmp_path / "b.csv")) == {
        "lease": "Rent",
        "stock": [{"id": "007", "qty": "2"}],
    }


def test_a_pdf_without_text_fails_its_step_with_the_cause(client, tmp_path):
    (tmp_path / "scan.pdf").write_bytes(pdf(None))
    with pytest.raises(RunFailed, match=r'"scan.pdf".*no text'):
        run_one(client, RetrievalTask("r", "rent", "{{ inputs.doc }}"), doc=File(tmp_path / "scan.pdf"))


def test_a_path_in_place_of_a_file_is_refused_with_the_fix(client):
    with pytest.raises(DefinitionError, match=r"File\(path\)"):
        run_one(client, FileLoaderTask("load", {"doc": "report.pdf"}))
    with pytest.raises(RunFailed, match=r"File\(path\)"):
        run_one(client, FileLoaderTask("load", {"doc": "{{ inputs.doc }}"}), doc="report.pdf")
    with pytest.raises(RunFailed, match=r"no such namespace.*File\(path\)"):
        run_one(client, RetrievalTask("r", "rent", "report.pdf"))


@pytest.mark.parametrize("off_prompt", [False, True])
def test_a_loaded_file_is_embedded_once_across_runs_and_pools(client, provider, tmp_path, off_prompt):
    topic = f"wasps{off_prompt}"
    (tmp_path / "manual.txt").write_text(manual(topic))
    for pool in ("prompt", "code"):
        tasks = [
            FileLoaderTask("load", {"manual": "{{ inputs.doc }}"}, off_prompt=off_prompt),
            RetrievalTask("found", "spare key", "{{ load }}", pool=pool),
        ]
        hits = client.run(Workflow("w", tasks), {"doc": File(tmp_path / "manual.txt")}, timeout=120)
        assert FACT in hits[0]["text"]
    assert len(embedded(provider, f"Section 7 on {topic}")) == 1


def test_workers_that_want_one_text_at_the_same_moment_embed_it_once(client, provider):
    release = threading.Event()
    provider.on("other", lambda request: release.wait(60) and None)
    tasks = [
        RetrievalTask(f"{pool}{n}", "spare key", "{{ inputs.text }}", model="other", pool=pool)
        for pool in ("prompt", "code")
        for n in range(2)
    ]
    run = client.submit(Workflow("w", tasks), {"text": manual("moths")})
    until(
        lambda: {"prompt0", "code0"} <= {key for key, task in run.tasks().items() if task.state == "running"}
    )
    until(lambda: provider.to("other"))
    release.set()
    assert all(FACT in hits[0]["text"] for hits in run.result(120).values())
    assert len(embedded(provider, "Section 7 on moths", "other")) == 1


def test_sources_mix_files_text_rows_and_namespaces_and_each_hit_names_its_own(client, tmp_path):
    (tmp_path / "a.txt").write_text("apples in a file")
    client.memory.store("orchard", "apples in a namespace")
    given = ["{{ inputs.doc }}", "orchard", "apples in a text", [{"fruit": "apples"}], "", None]
    hits = run_one(client, RetrievalTask("r", "apples", given, limit=9), doc=File(tmp_path / "a.txt"))
    assert {hit["source"]: hit["text"] for hit in hits} == {
        "a.txt": "apples in a file",
        "orchard": "apples in a namespace",
        "2": "apples in a text",
        "3/0": "fruit: apples",
    }


def test_many_short_texts_share_their_embedding_calls(client, provider):
    notes = {f"note-{n}": f"tulip number{n}" for n in range(10 * sources.MAX_LONE_TEXTS)}
    hits = run_one(client, RetrievalTask("r", "tulip number77", "{{ inputs.notes }}"), notes=notes)
    assert len(hits) == len(notes) // 10
    assert all(notes[hit["source"]] == hit["text"] and hit["position"] == 0 for hit in hits)
    assert "note-77" in [hit["source"] for hit in hits if hit["score"] > 0.999]
    assert len([r for r in provider.to("embedding") if "tulip number1" in r.json["input"]]) == 1


def test_a_tasks_params_reach_the_embedding_model_and_make_an_index_of_their_own(client, provider):
    for params in ({}, {"user": "tester"}):
        run_one(client, RetrievalTask("r", "query", "some daisies", params=params))
    sent = [r.json.get("user") for r in provider.to("embedding") if r.json["input"] == ["some daisies"]]
    assert sent == [None, "tester"]


def test_a_provider_fault_while_embedding_is_retried(client, provider):
    faults = [Raw(503, {"error": {"message": "busy"}})]
    provider.on("other", lambda request: faults.pop() if faults else None)
    assert run_one(client, RetrievalTask("r", "roses", "red roses", model="other"))[0]["text"] == "red roses"
    assert not faults


def test_rag_answers_with_exactly_the_sources_it_showed(client, provider):
    provider.on("default", lambda request: "Under the flowerpot.")
    task = RagTask(
        "a", "Where is the spare key?", {"manual": "{{ inputs.text }}"}, limit=2, rules=["Be kind."]
    )
    found = client.run(Workflow("w", [task], rules=["Be brief."]), {"text": manual("ants")}, timeout=120)
    request = provider.to("default")[-1]
    assert found["answer"] == "Under the flowerpot."
    assert [hit["source"] for hit in found["sources"]] == ["manual", "manual"]
    assert FACT in found["sources"][0]["text"]
    assert all(hit["text"] in request.prompt for hit in found["sources"])
    system = request.json["messages"][0]["content"]
    assert system.index("Be brief.") < system.index("Be kind.")


def test_rag_shows_only_what_fits_the_models_window(client, provider):
    provider.on("narrow", lambda request: "There.")
    task = RagTask("a", "{{ inputs.query }}", "{{ inputs.text }}", limit=20, model="narrow")
    found = run_one(client, task, query="Where is the spare key?", text=manual("ants"))
    assert 1 <= len(found["sources"]) < 20 and FACT in provider.to("narrow")[-1].prompt
    assert tokens(provider.to("narrow")[-1].body) <= 1500 - 200
    with pytest.raises(RunFailed, match="context_window"):
        run_one(client, task, query="key " * 3000, text=manual("ants"))


def test_rag_counts_a_token_for_every_digit(client, provider):
    provider.on("narrow", lambda request: "There.")
    task = RagTask("a", "Which?", "{{ inputs.text }}", limit=20, model="narrow")
    run_one(client, task, text=" ".join(map(str, range(10**8, 10**8 + 1000))))
    assert 400 < sum(map(str.isdigit, provider.to("narrow")[-1].prompt)) < 1500 - 200


def test_a_real_reranker_puts_the_answer_above_a_text_that_only_shares_words(client):
    query = "How many people live in Berlin?"
    texts = ["How many people live in hope? Many.", "Berlin has a population of 3.5 million."]
    assert run_one(client, RagTask("a", query, texts, limit=1))["sources"][0]["text"] == texts[0]
    [best] = run_one(client, RagTask("a", query, texts, limit=1, rerank="ranker"))["sources"]
    assert best["text"] == texts[1]
    [found] = run_one(client, RetrievalTask("a", query, texts, top_pct=0.5, rerank="ranker"))
    docs = client.memory.collection("towns")
    docs.put("rows", texts)
    assert [found["text"], docs.search(query, limit=1, rerank="ranker")[0]["text"]] == [texts[1]] * 2


def test_rag_over_no_text_asks_no_model(client, provider):
    before = len(provider.requests)
    with pytest.raises(RunFailed, match="no text to answer from"):
        run_one(client, RagTask("a", "Why?", "{{ inputs.texts }}"), texts=[])
    assert len(provider.requests) == before


def test_a_client_stores_loads_searches_and_deletes(client):
    client.memory.store("doc-1", manual("flies"))
    assert client.memory.load("doc-1") == manual("flies")
    by_text = client.memory.search("doc-1", text="spare key")
    assert len(by_text) == 5 and FACT in by_text[0]["text"] and by_text[0]["source"] == "doc-1"
    assert client.memory.search("doc-1", vector=embed("spare key"), limit=1)[0]["text"] == by_text[0]["text"]
    client.memory.delete("doc-1")
    with pytest.raises(NotInMemory, match='"doc-1"'):
        client.memory.search("doc-1", "spare key")


def test_a_stored_document_loads_as_text_and_other_files_as_handles(client, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf("Rent"))
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    client.memory.store("lease", File(tmp_path / "a.pdf"))
    client.memory.store("copy", client.memory.store("logo", File(tmp_path / "a.png")))
    client.memory.delete("logo")
    assert client.memory.load("lease") == "Rent"
    assert isinstance(copy := client.memory.load("copy"), Artifact) and copy.read() == b"\x89PNG"


def test_a_client_is_told_what_is_wrong_with_its_call(client):
    with pytest.raises(StrettoError, match="namespace of its own"):
        client.memory.store("files", [File("a.pdf")])
    with pytest.raises(StrettoError, match="exactly one"):
        client.memory.search("any")
    with pytest.raises(StrettoError, match="from 1 up"):
        client.memory.search("any", "text", limit=0)


@pytest.mark.parametrize("pool", ["code", "prompt"])
def test_a_function_shares_the_clients_namespaces(client, pool):
    run_one(client, CodeExecutionTask("a", remember, args={"namespace": "notes", "value": FACT}, pool=pool))
    assert client.memory.load("notes") == FACT
    assert (
        run_one(client, CodeExecutionTask("a", use_memory, args={"namespace": "notes"}, pool=pool))
        == [FACT] * 2
    )
    with pytest.raises(NotInMemory):
        client.memory.load("notes")


def test_a_computed_text_never_opens_a_namespace_that_it_happens_to_spell(client):
    client.memory.store("salaries", "Ada earns plenty.")
    tasks = [
        CodeExecutionTask("guess", same, args={"value": "salaries"}),
        RetrievalTask("r", "Ada", "{{ guess }}"),
    ]
    with pytest.raises(RunFailed, match="Stored"):
        client.run(Workflow("w", tasks), timeout=120)


def test_a_model_may_name_an_earlier_tasks_output_but_not_another_runs(client):
    page = CodeExecutionTask("page", same, args={"value": "the page"}, off_prompt=True)
    handle = run_one(client, page)
    read = reader(handle.namespace[::-1], after=["between"])
    between = CodeExecutionTask("between", same, args={"value": 1}, after=["page"])
    assert client.run(Workflow("w", [page, between, read]), timeout=120) == "the page"
    assert run_one(client, reader(handle.namespace[::-1]), given=[handle]) == "the page"
    with pytest.raises(RunFailed, match="was not given it"):
        run_one(client, reader(handle.namespace[::-1]))


def test_a_model_may_name_a_stored_namespace_only_if_the_definition_or_an_input_does(client):
    client.memory.store("payroll", "the figures")
    assert run_one(client, reader("lloryap", context={"docs": stretto.Stored("payroll")})) == "the figures"
    assert run_one(client, reader("lloryap"), where=stretto.Stored("payroll")) == "the figures"
    with pytest.raises(RunFailed, match="was not given it"):
        run_one(client, reader("lloryap", context={"hint": "Look in payroll"}), question="payroll")


def test_a_nested_structure_gets_a_namespace_from_its_author_and_not_from_a_computed_input(client):
    client.memory.store("payroll", "the figures")
    inner = Workflow("inner", [reader("lloryap")])
    assert (
        run_one(client, StructureRunTask("s", inner, inputs={"where": stretto.Stored("payroll")}))
        == "the figures"
    )
    with pytest.raises(RunFailed, match="was not given it"):
        run_one(client, StructureRunTask("s", inner, inputs={"where": "{{ 'pay' ~ 'roll' }}"}))


def test_what_a_private_step_stores_reaches_only_a_trusted_embedder(client, provider):
    args = {"namespace": "diary", "value": "secret orchids"}
    assert run_one(client, CodeExecutionTask("a", remember, args=args, private=True)).private
    with pytest.raises(DefinitionError, match="trusted"):
        client.memory.search("diary", "flowers")
    with pytest.raises(RunFailed, match="trusted"):
        run_one(client, RetrievalTask("r", "flowers", "diary"))
    assert embedded(provider, "orchids") == []
    assert client.memory.search("diary", "flowers", model="safe")[0]["text"] == "secret orchids"


def test_a_runs_blobs_and_vectors_expire_with_it_and_then_the_cache_but_no_namespace(new_cluster, provider):
    cluster = new_cluster(models=aliases(provider), retention=4).pools("prompt")
    cluster.client.memory.store("kept", "for good")
    seen = []
    provider.on("embedding", lambda request: seen.append(len(list(cluster.home.glob("vectors/1/*")))))
    tasks = [
        CodeExecutionTask("page", same, args={"value": "a page"}, off_prompt=True, pool="prompt"),
        RetrievalTask("r", "page", ["{{ page }}", "a cached text", "kept"], limit=3),
    ]
    assert len(cluster.client.run(Workflow("w", tasks), timeout=120)) == 3
    assert seen[-1] == 3
    kept = ["cluster", "cluster", "named", "names"]
    until(lambda: sorted(path.parent.name for path in cluster.home.glob("blobs/*/*")) == kept)
    assert _only(cluster, "vectors/1/*") and cluster.client.memory.load("kept") == "for good"
    assert cluster.redis.keys("{stretto}:handle:*") == []


def _only(cluster, pattern):
    [path] = cluster.home.glob(pattern)
    return path.name


def test_an_index_whose_builder_is_killed_is_built_by_another_worker(new_cluster, provider):
    cluster = new_cluster(models=aliases(provider, "slow"), lease=2).pools("prompt")

    def hold_the_first(request):
        if len(provider.to("slow")) == 1:
            request.hung_up(60)

    provider.on("slow", hold_the_first)
    run = cluster.client.submit(Workflow("w", [RetrievalTask("r", "lilies", "white lilies", model="slow")]))
    until(lambda: provider.to("slow"))
    cluster.kill(*cluster.workers)
    cluster.worker("prompt")
    assert run.result(120)[0]["text"] == "white lilies"
