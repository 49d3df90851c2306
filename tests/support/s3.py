"""A real S3 server on loopback: MinIO, from PATH or from the checkout's .tools."""

import os
import re
import secrets
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from stretto.cluster.redis_server import free_port
from tests.support.programs import program

BUCKET = "stretto-test"


class S3(NamedTuple):
    url: str  # for `blob_url`
    environment: dict[str, str]  # points boto3 at the server
    process: subprocess.Popen


@contextmanager
def s3_server(folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    address, secret = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    settings = {
        "MINIO_ROOT_USER": "stretto",
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [program("minio"), "server", "--quiet", "--address", address, "--certs-dir", "certs", "data"]
    environment = {
        "AWS_ENDPOINT_URL_S3": f"http://{address}",
        "AWS_ACCESS_KEY_ID": "stretto",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log)
    try:
        _make_bucket(address, secret, process, folder / "log")
        yield S3(f"s3://{BUCKET}/blobs", environment, process)
    finally:
        process.kill()
        process.wait()


def _make_bucket(address, secret, process, log):
    client = boto3.Session("stretto", secret, region_name="us-east-1").client(
        "s3", endpoint_url=f"http://{address}", config=Config(retries={"total_max_attempts": 1})
    )
    deadline = time.monotonic() + 60
    with closing(client):
        while True:
            try:
                client.create_bucket(Bucket=BUCKET)
                return
            except (BotoCoreError, ClientError):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)


class _Strict(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if any(re.match(r"x-amz-(sdk-)?checksum|x-amz-trailer", name.lower()) for name in self.headers):
            return self.refuse(403, "SignatureDoesNotMatch")
        if self.command == "PUT" and "?" not in self.path:
            with self.server.lock:
                if time.monotonic() - self.server.written.get(self.path, -1) < 1:
                    return self.refuse(429, "TooManyRequests")
                self.server.written[self.path] = time.monotonic()
        with closing(HTTPConnection(self.server.behind)) as connection:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            return self.send(reply.status, reply.read(), {"ETag": reply.headers.get("ETag", "")})

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def refuse(self, status, code):
        self.server.refused.append(code)
        self.send(status, f"<Error><Code>{code}</Code></Error>".encode(), {})

    def send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def with_hosted_rules(s3):
    """A stand-in for R2 and GCS, in front of `s3`: one write a second to a key, and none of AWS's checksums.

    Gives an `S3` for it, and the list of the codes with which it refuses requests.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Strict) as server:
        server.behind = s3.environment["AWS_ENDPOINT_URL_S3"].removeprefix("http://")
        server.written, server.refused, server.lock = {}, [], threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        address = {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield s3._replace(environment=s3.environment | address), server.refused
        finally:
            server.shutdown()
