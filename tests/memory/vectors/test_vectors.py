"""One contract for every vector store. Set STRETTO_TEST_QDRANT_URL to run it on a server too."""

import json
import os
import random
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from qdrant_client import QdrantClient

from stretto.cluster.redis_server import free_port
from stretto_drivers.errors import ConfigError, PassingError, StrettoError
from stretto_memory.vectors import open_vectors
from stretto_memory.vectors.base import Index
from stretto_memory.vectors.server import ServerStore

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect", "ignore:Api key is used")

URL = os.environ.get("STRETTO_TEST_QDRANT_URL")
COMPASS = {"north": [0.0, 1.0], "east": [1.0, 0.0], "north-east": [1.0, 1.0]}


@pytest.fixture(params=["edge", "client", *(["url"] if URL else [])])
def store(request, tmp_path):
    if request.param == "client":
        return ServerStore(QdrantClient(":memory:"))
    return open_vectors(URL if request.param == "url" else None, "QDRANT_API_KEY", tmp_path)


def filled(store, model="compass"):
    index = Index(uuid.uuid4().hex, model)
    store.add(index, 0, list(COMPASS), list(COMPASS.values()))
    return index


def test_the_nearest_chunks_come_first_with_their_cosine(store):
    assert store.search(filled(store), [0.0, 5.0], 2) == [
        (0, "north", pytest.approx(1)),
        (2, "north-east", pytest.approx(0.5**0.5)),
    ]


def test_a_second_attempt_adds_nothing(store):
    index = filled(store)
    store.add(index, 0, list(COMPASS), list(COMPASS.values()))
    store.add(index, 3, ["south"], [[0.0, -1.0]])
    assert store.count(index) == 4


def test_indexes_with_the_same_text_are_kept_and_dropped_apart(store):
    first, second = filled(store), filled(store)
    assert len(store.search(first, [1.0, 0.0], 10)) == 3
    store.drop(first)
    assert (store.count(first), store.count(second)) == (0, 3)


def test_an_index_that_is_not_there_is_empty(store):
    index = Index("absent", "a model never used")
    store.drop(index)
    assert (store.count(index), store.search(index, [1.0], 3)) == (0, [])


def test_models_of_different_sizes_live_side_by_side(store):
    flat, deep = filled(store), Index(uuid.uuid4().hex, "three/dimensions:v2")
    store.add(deep, 0, ["up"], [[0.0, 0.0, 1.0]])
    assert store.search(deep, [0.0, 0.0, 1.0], 5)[0].text == "up"
    assert store.search(flat, [1.0, 0.0], 5)[0].text == "east"


def test_processes_that_write_one_embedded_shard_at_once_lose_nothing(tmp_path):
    script = """
import pathlib, sys
from stretto_memory.vectors import open_vectors
from stretto_memory.vectors.base import Index
store = open_vectors(None, "", pathlib.Path(sys.argv[1]))
for position in range(int(sys.argv[2]), 24, 3):
    store.add(Index("shared", "m"), position, ["text"], [[1.0, position]])
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, tmp_path, str(first)]) for first in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert open_vectors(None, "", tmp_path).count(Index("shared", "m")) == 24


def test_a_damaged_shard_is_named_with_the_fix(tmp_path):
    store = open_vectors(None, "", tmp_path)
    index = filled(store)
    for file in tmp_path.rglob("segment.json"):
        file.write_text("{")
    with pytest.raises(StrettoError, match=f"{index.id}.*delete that folder"):
        store.count(index)


class QdrantStandIn(BaseHTTPRequestHandler):
    """What only a server does: keys, the request limit, and the moments after a collection is made."""

    def answer(self):
        state = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        status, result = 200, {"operation_id": 1, "status": "completed"}
        state.requests.append((self.command, path))
        if self.headers.get("api-key") != "right-key":
            status = 401
        elif len(body) > 32 * 2**20:
            status = 400
        elif path.endswith("/exists"):
            result = {"exists": state.created}
            state.arrivals.wait(30)
        elif path.count("/") == 2:
            with state.lock:
                status, result = (409 if state.created else 200), True
                state.faults += 2 * state.created
                state.created = True
        elif state.faults > 0:
            state.faults -= 1
            status = 500
        elif path.endswith("/points"):
            state.points.extend(point["id"] for point in json.loads(body)["points"])
        reply = json.dumps({"result": result, "status": "ok", "time": 0}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def qdrant(monkeypatch):
    monkeypatch.setenv("MY_QDRANT_KEY", "right-key")
    with ThreadingHTTPServer(("127.0.0.1", 0), QdrantStandIn) as server:
        vars(server).update(requests=[], points=[], created=False, faults=0)
        server.lock, server.arrivals = threading.Lock(), threading.Barrier(1)
        server.store = lambda: open_vectors(f"http://127.0.0.1:{server.server_port}", "MY_QDRANT_KEY", None)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_1500_points_of_1536_floats_stay_under_the_request_limit(qdrant):
    numbers = random.Random(0)
    vectors = [[numbers.uniform(-0.1, 0.1) for _ in range(1536)]] * 1500
    assert len(json.dumps(vectors[0])) * 1500 > 32 * 2**20
    qdrant.store().add(Index("large", "m"), 0, ["words " * 300] * 1500, vectors)
    assert len(set(qdrant.points)) == 1500


def test_two_workers_that_create_the_collection_at_once_both_succeed(qdrant):
    qdrant.arrivals = threading.Barrier(2)
    with ThreadPoolExecutor() as pool:
        list(pool.map(filled, [qdrant.store(), qdrant.store()]))
    assert len(set(qdrant.points)) == 6
    assert [method for method, path in qdrant.requests if path.count("/") == 2] == ["PUT", "PUT"]


def test_a_refused_key_says_where_the_key_goes(qdrant, monkeypatch):
    monkeypatch.setenv("MY_QDRANT_KEY", "wrong-key")
    with pytest.raises(ConfigError, match="qdrant_api_key_env") as caught:
        filled(qdrant.store())
    assert "wrong-key" not in str(caught.value)


def test_an_unreachable_server_is_a_passing_fault():
    with pytest.raises(PassingError, match="qdrant_url"):
        filled(open_vectors(f"http://127.0.0.1:{free_port()}", "NO_KEY", None))
