"""Starts TensorBoard on loopback for a demo, and stops it afterwards."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tensorboard(logdir: str, port: int, *flags: str) -> Iterator[str]:
    """Yields the URL once the server listens. If `port` is taken, a free one serves instead."""
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", logdir, "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen([*command, *flags])
    try:
        while not _listens(port):
            if server.poll() is not None:
                sys.exit(f"TensorBoard ended with status {server.returncode}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/"
    except KeyboardInterrupt:
        pass
    finally:
        server.terminate()
        server.wait()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
