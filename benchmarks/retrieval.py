"""Search in a collection on embedded Qdrant: how good it is, and how its cost grows.

    python -m benchmarks.retrieval recall cranfield.json
    python -m benchmarks.retrieval growth

The file holds {"documents": {id: text}, "queries": [{"text", "relevant": [id]}]}.
"""

import io
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from stretto_drivers.abort import Abort
from stretto_drivers.local.defaults import LOCAL_MODELS
from stretto_drivers.model import ModelConfig
from stretto_drivers.registry import open_driver
from stretto_memory import artifacts
from stretto_memory.blobs import FolderStore
from stretto_memory.collections import words
from stretto_memory.collections.collection import CANDIDATES
from stretto_memory.collections.indexing import Given
from stretto_memory.locks import file_locks
from stretto_memory.memory import TaskMemory
from stretto_memory.vectors import open_vectors
from stretto_memory.vectors.base import Query
from stretto_memory.windows import Window


class LocalEmbedder:
    """The default local model, with the window that a worker gives it."""

    def __init__(self, home):
        self.alias, self.model = "embedding", LOCAL_MODELS["embedding"].model
        driver = self.driver = open_driver("embedding", ModelConfig(provider="local", model=self.model), home)
        self.window = Window(driver.window_tokens(), 2 * driver.chunk_chars, driver.count_tokens)
        self.max_batch, self.max_batch_bytes = 1, driver.max_batch_bytes  # one at a time, nothing is padded

    def embed(self, texts, artifact):
        return self.driver.embed(texts, Abort()).vectors


class RandomEmbedder:
    """Synthetic vectors of the default model's size. An exact search costs the same whatever they are."""

    alias = "embedding"
    model, window, max_batch, max_batch_bytes = "random", Window.estimated(2048), 256, 10**6

    def embed(self, texts, artifact):
        return [[byte - 127.5 for byte in random.randbytes(384)] for _ in texts]


class Setup:
    def __init__(self, home):
        self.blobs, self.vectors = FolderStore(home / "blobs"), open_vectors(None, "", home)
        self.memory = TaskMemory(self.blobs, lambda: self.vectors, file_locks(home / "locks"))

    def fill(self, name, texts, embedder):
        collection, items = self.memory.collection(name), list(texts.items())
        for start in range(0, len(items), 500):
            given = [
                Given(id, self.upload(text), {"team": n % 3})
                for n, (id, text) in enumerate(items[start : start + 500])
            ]
            assert not collection.put(given, embedder).failed
        return collection

    def upload(self, text):
        return artifacts.store(self.blobs, "runs/a", io.BytesIO(text.encode()), "text/markdown", name="a.md")


def recall(home, path):
    data, setup, embedder = json.loads(Path(path).read_text()), Setup(home), LocalEmbedder(home)
    collection = setup.fill("set", data["documents"], embedder)
    head, shares = collection.catalog.head().live, {"vectors": [], "BM25": [], "hybrid": []}

    def alone(dense, sparse):
        found = setup.vectors.search(head.index, Query(CANDIDATES, dense, sparse))
        return [each.payload for each in found]

    for query in data["queries"]:
        text, relevant = query["text"], set(query["relevant"])
        [vector] = embedder.embed([text], None)
        hybrid, _ = collection.search(text, vector, embedder.model, {}, 5)
        for way, hits in zip(
            shares, (alone(vector, None), alone(None, words.query_vector(text)), hybrid), strict=True
        ):
            shares[way].append(
                [len({hit["source"] for hit in hits[:k]} & relevant) / len(relevant) for k in (1, 5)]
            )
    print(f"{len(data['documents'])} documents, {head.chunks} chunks, {len(data['queries'])} queries")
    for way, each in shares.items():
        print(
            "{}: recall@1 {:.4f}, recall@5 {:.4f}".format(way, *map(statistics.mean, zip(*each, strict=True)))
        )


def growth(home):
    random.seed(0)
    setup, embedder = Setup(home), RandomEmbedder()
    vocabulary = random.choices(
        [f"w{n}" for n in range(20_000)], [1 / (n + 10) for n in range(20_000)], k=10**6
    )

    def text(length):
        return " ".join(random.choices(vocabulary, k=length))

    sizes = {
        size: setup.fill(str(size), {str(n): text(80) for n in range(size)}, embedder)
        for size in (2000, 20_000)
    }
    for where in ({}, {"team": 1}):
        costs = {size: [] for size in sizes}
        for _ in range(31):
            query, [vector] = text(6), embedder.embed([""], None)
            for size, collection in sizes.items():
                start = time.process_time()
                assert len(collection.search(query, vector, embedder.model, where, 5)[0]) == 5
                costs[size].append(1000 * (time.process_time() - start))
        report(f"a search, where={where}", [statistics.median(each[1:]) for each in costs.values()])
    costs = {size: [] for size in sizes}
    for n in range(400):  # enough for Qdrant to compact twice
        for size, collection in sizes.items():
            given, start = Given(f"new {n}", setup.upload(text(80))), time.process_time()
            collection.put([given], embedder)
            costs[size].append(1000 * (time.process_time() - start))
    report("a put", [statistics.mean(each) for each in costs.values()])


def report(what, costs):
    small, large = costs
    print(
        f"{what}: {small:.1f} ms of CPU at 2,000 documents, {large:.1f} ms at 20,000: {large / small:.2f} times"
    )


if __name__ == "__main__":
    if (sys.argv[1:2], len(sys.argv)) not in ((["recall"], 3), (["growth"], 2)):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        {"recall": recall, "growth": growth}[sys.argv[1]](Path(folder), *sys.argv[2:])
