"""A stand-in for a Qdrant server: the REST calls that Stretto makes, on qdrant-client's local mode."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic_core import to_json
from qdrant_client import QdrantClient, models


def _serve(local, name, action, body):
    done = {"operation_id": 0, "status": "completed"}
    match action:
        case ["exists"]:
            return 200, {"exists": local.collection_exists(name)}
        case [] if local.collection_exists(name):
            return 409, None
        case []:
            ask = models.CreateCollection(**body)
            return 200, local.create_collection(name, ask.vectors, ask.sparse_vectors)
        case ["index"]:
            return 200, done  # local mode has no payload indexes
        case ["points"]:
            return 200, local.upsert(name, models.PointsList(**body).points)
        case ["points", "count"]:
            return 200, local.count(name, models.CountRequest(**body).filter)
        case ["points", "delete"]:
            return 200, local.delete(name, models.FilterSelector(**body))
        case ["points", "scroll"]:
            ask = models.ScrollRequest(**body)
            points, after = local.scroll(
                name, ask.filter, ask.limit, offset=ask.offset, with_vectors=ask.with_vector
            )
            return 200, {"points": points, "next_page_offset": after}
        case ["points", "batch"]:
            return 200, local.batch_update_points(name, models.UpdateOperations(**body).operations)
        case ["points", "query"]:
            ask = models.QueryRequest(**body)
            return 200, local.query_points(
                name,
                ask.query,
                ask.using,
                ask.prefetch,
                query_filter=ask.filter,
                limit=ask.limit,
                with_payload=ask.with_payload,
            )
    return 404, None


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, result = 401, None
        if self.headers.get("api-key") == self.server.key:
            name, *action = self.path.partition("?")[0].split("/")[2:]
            with self.server.lock:
                status, result = _serve(self.server.local, name, action, body)
        data = to_json({"result": result, "status": "ok", "time": 0})
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


@contextmanager
def qdrant_server(key, port=0):
    """Gives a server with `url`, and `points()`: how many it holds."""
    with ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server:
        local = server.local = QdrantClient(":memory:")
        server.key, server.lock = key, threading.Lock()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.points = lambda: sum(
            local.count(each.name).count for each in local.get_collections().collections
        )
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
