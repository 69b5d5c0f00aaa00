"""SeaweedFS on loopback, behind a relay that can count, hang or refuse requests."""

import os
import re
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

import s3fs

from tests.support.programs import free_ports
from tests.support.watching import until

BUCKET = "bucket"
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}


@contextmanager
def seaweedfs(directory):
    """Yields the port of its S3 interface."""
    names = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    known = subprocess.run(["weed", "server", "-h"], capture_output=True, text=True).stderr
    off = [
        flag
        for flag in ("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.port.lance=0")
        if flag.partition("=")[0] in known
    ]
    command = [
        "weed",
        "server",
        "-s3",
        f"-dir={directory}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        *off,
    ]
    with (directory / "log").open("w") as log:
        server = subprocess.Popen(
            [*command, *(f"{name}={port}" for name, port in ports.items())],
            stdout=log,
            stderr=log,
            cwd=directory,
            env={**os.environ, **KEYS},
        )

    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    client = s3fs.S3FileSystem(
        key="test", secret="test", endpoint_url=endpoint, client_kwargs={"region_name": "us-east-1"}
    )

    def listens():
        assert server.poll() is None, (directory / "log").read_text()[-2000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["-s3.port"])) == 0

    try:
        until(listens, seconds=90)
        client.mkdir(BUCKET)
        client.pipe_file(f"{BUCKET}/ready", b"yes")
        yield ports["-s3.port"]
    finally:
        server.kill()
        server.wait()


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.requests, self.refusing = port, [], False
        self.flowing = threading.Event()
        self.flowing.set()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}",
            **KEYS, "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }  # fmt: skip
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as store:
            threading.Thread(target=self.pump, args=(store, self.request), daemon=True).start()
            self.pump(self.request, store)

    def pump(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.server.flowing.wait() and not self.server.refusing:
                self.server.requests += re.findall(rb"^(GET|PUT|HEAD|POST|DELETE) /\S* HTTP/1", data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
