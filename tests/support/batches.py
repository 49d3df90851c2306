"""A loopback provider with OpenAI's and Anthropic's batch services, each of which keeps its documented rules."""

import datetime
import json
import re
import threading
import uuid

from stretto.testing.batches import BatchEndpoints, as_plain
from tests.support.provider import Provider, Raw, complete

_STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_ROUTE = re.compile(r"/v1/messages/batches(?:/([^/]+))?(?:/(results|cancel))?")


def _error(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


def _message(request, answer):
    reply = complete(request, answer, request.json["max_tokens"])
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
        for id, name, arguments in reply.tool_calls
    ]
    usage = {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1]}
    return {"type": "message", "content": content, "stop_reason": _STOPS[reply.finish], "usage": usage}


class MessageBatches:
    """Anthropic's. A batch carries no metadata, and shows its requests' ids only once it has ended."""

    max_requests = 100_000
    max_bytes = 256_000_000

    def __init__(self, answer, origin):
        self.held = False
        self.batches, self.lines, self.files = {}, {}, {}
        self._answer, self._origin, self._lock = answer, origin, threading.RLock()

    def serve(self, request):
        if not (route := _ROUTE.fullmatch(request.path)):
            return None
        name, action = route.groups()
        with self._lock:
            if name and name not in self.batches:
                return Raw(404, _error("not_found_error", name))
            if not name:
                return self._create(request) if request.method == "POST" else self._list(request)
            batch = self.batches[name]
            ended = batch["processing_status"] == "ended"
            if action == "cancel":
                batch["processing_status"] = "ended" if ended else "canceling"
            elif (action == "results" or request.method == "DELETE") and not ended:
                return Raw(400, _error("invalid_request_error", "the batch has not ended"))
            elif action == "results":
                return Raw(200, self.files[name], {"Content-Type": "application/binary"})
            elif request.method == "DELETE":
                del self.files[name], self.batches[name]
            else:
                self._work(name, request)
            return Raw(200, batch)

    def _create(self, request):
        lines = request.json["requests"]
        ids = {
            line["custom_id"] for line in lines if re.fullmatch(r"[\w-]{1,64}", line["custom_id"], re.ASCII)
        }
        if len(request.body) > self.max_bytes:
            return Raw(413, _error("request_too_large", "the batch is too large"))
        if not 0 < len(ids) == len(lines) <= self.max_requests or set(request.json) != {"requests"}:
            return Raw(400, _error("invalid_request_error", "requests: too many, or a bad custom_id"))
        name = f"msgbatch_{uuid.uuid4().hex}"
        self.lines[name] = lines
        self.batches[name] = {
            "id": name,
            "processing_status": "in_progress",
            "created_at": datetime.datetime.now(datetime.UTC).isoformat(),
            "request_counts": {"processing": len(lines)},
        }
        return Raw(200, self.batches[name])

    def _list(self, request):
        for name in self.batches:
            self._work(name, request)
        return Raw(200, {"data": list(reversed(self.batches.values())), "has_more": False})

    def _work(self, name, request):
        status = self.batches[name]["processing_status"]
        if status == "canceling":
            self.end(name, request, "canceled", served=0)
        elif status == "in_progress" and not self.held:
            self.end(name, request, "", served=len(self.lines[name]))

    def end(self, name, like, status, served):
        results = [
            {
                "custom_id": line["custom_id"],
                "result": self._result(like, line) if n < served else {"type": status},
            }
            for n, line in enumerate(self.lines[name])
        ]
        self.files[name] = "\n".join(
            json.dumps(each, ensure_ascii=False) for each in reversed(results)
        ).encode()
        url = (
            f"{self._origin}/past-the-proxy/{name}"  # it names Anthropic's own address, whatever base_url is
        )
        self.batches[name] |= {"processing_status": "ended", "results_url": url}

    def _result(self, like, line):
        if line["params"].get("stream") or not line["params"].get("max_tokens"):
            return {"type": "errored", "error": _error("invalid_request_error", "stream, or no max_tokens")}
        raw = self._answer(as_plain(like, "/v1/messages", line["params"]))
        if raw.status == 200:
            return {"type": "succeeded", "message": raw.body}
        kind = "invalid_request_error" if raw.status == 400 else "api_error"
        return {"type": "errored", "error": _error(kind, raw.body["error"]["message"])}


class BatchProvider(Provider):
    """`requests` holds only model calls, whether they came alone or in a batch."""

    def __init__(self):
        super().__init__({"/v1/messages": _message})
        self.openai = BatchEndpoints(super().answer)
        self.anthropic = MessageBatches(super().answer, self.origin)
        self.meddle = lambda request, raw: raw  # may replace a batch service's answer, once it has acted
        self.last = None

    def answer(self, request):
        self.last = request
        raw = self.openai.serve(request) or self.anthropic.serve(request)
        return self.meddle(request, raw) if raw else super().answer(request)
