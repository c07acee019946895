"""Real servers on loopback."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


@contextlib.contextmanager
def serving(command, folder, probe, **environment):
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def answers():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError), urllib.request.urlopen(probe, timeout=5):
            return True

    try:
        wait_until(answers, 240, command[0])
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def mlflow_server(folder):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    command += ["--artifacts-destination", "artifacts", "--allowed-hosts", "127.0.0.1:*"]
    with serving(command, folder, f"{url}/health", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        yield url


@contextlib.contextmanager
def postgres_server(programs):
    """Yields a function that makes an empty database and returns its address."""
    owner = "nobody" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.
    port = free_port()

    def call(program, *arguments):
        subprocess.run([programs / program, *arguments], cwd=folder, user=owner, check=True)

    def create(name):
        call("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "test", name)
        return f"postgresql+psycopg2://test@127.0.0.1:{port}/{name}"

    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)
        call("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        call("pg_ctl", "start", "-D", "data", "-o", options, "-l", "server.log", "-w")
        try:
            yield create
        finally:
            call("pg_ctl", "stop", "-D", "data", "-m", "immediate", "-w")


@contextlib.contextmanager
def s3_server(program, folder):
    """SeaweedFS with its S3 gateway. Yields the environment that its clients need."""
    keys = {"accessKey": "test-access", "secretKey": "test-secret"}
    user = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = [program, "server", "-dir=.", "-ip=127.0.0.1", "-s3", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=20"]
    command += ["-volume.minFreeSpace=0", "-master.peers=none", "-s3.config=s3.json"]
    ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
    for part, port in ports.items():
        command += [f"-{part}.port={port}", f"-{part}.port.grpc={free_port()}"]
    url = f"http://127.0.0.1:{ports['s3']}"
    with serving(command, folder, f"{url}/healthz"):
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        }


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length") or 0))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        return content

    def reply(self, status, content=b"{}", headers=()):
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in headers or [("Content-Type", "application/json")]:
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)


class Listener:
    """An HTTP server in a thread, whose port can be closed and opened again."""

    def __init__(self, handle):
        methods = {
            f"do_{name}": handle for name in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
        }
        self._handler = type("Handler", (QuietHandler,), methods)
        self.port, self._server = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.open()

    def open(self):
        if self._server is None:
            self._server = ThreadingHTTPServer(("127.0.0.1", self.port), self._handler)
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class FaultyProxy(Listener):
    """Stands between a client and a server of ours.

    `fault(request)` sees the path and body as text, and returns None to pass the request on, a
    status (or a status and JSON) to answer with instead, or "drop" to pass it on and lose the
    reply.
    """

    def __init__(self, upstream):
        self.fault = lambda request: None
        self.logins = set()
        self._upstream = upstream.removeprefix("http://")
        super().__init__(lambda handler: self._relay(handler))

    def heal(self):
        self.fault = lambda request: None
        self.open()

    def _relay(self, handler):
        body = handler.body()
        self.logins.add(handler.headers.get("Authorization"))
        verdict = self.fault(f"{handler.command} {handler.path} {body.decode(errors='replace')}")
        if isinstance(verdict, int):
            return handler.reply(verdict, b"injected fault", [("Content-Type", "text/plain")])
        if isinstance(verdict, tuple):
            return handler.reply(*verdict)
        own = ("content-length", "transfer-encoding", "connection", "date", "server")
        with contextlib.closing(http.client.HTTPConnection(self._upstream)) as connection:
            headers = {k: v for k, v in handler.headers.items() if k.lower() not in own}
            connection.request(handler.command, handler.path, body, headers)
            response = connection.getresponse()
            content = response.read()
        if verdict != "drop":
            headers = [(k, v) for k, v in response.getheaders() if k.lower() not in own]
            handler.reply(response.status, content, headers)
        return None
