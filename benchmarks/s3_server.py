"""An S3-compatible server on loopback, with dummy keys, for the mirror's benchmarks."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

import fsspec

KEY, SECRET = "dummy-key-id", "dummy-secret-key"
BUCKET = "s3://bucket"


class Server:
    """MinIO, which keeps its objects over a restart, or else moto, which has them in memory."""

    def __init__(self, folder, is_minio):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = port = free.getsockname()[1]
        if not is_minio:
            self._command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", f"-p{port}"]
        elif shutil.which("minio"):
            self._command = ["minio", "server", f"--address=127.0.0.1:{port}", str(folder)]
        else:
            sys.exit("This needs `minio` on the PATH. conda-forge has it as minio-server.")
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            del os.environ[name]
        os.environ.update(
            AWS_ACCESS_KEY_ID=KEY,
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        )
        self.files = fsspec.filesystem("s3", use_listings_cache=False)

    def start(self):
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        self.process = subprocess.Popen(
            self._command,
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while True:
            assert self.process.poll() is None, "the server did not start"
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", self._port)).close()
                return self.files.makedirs(BUCKET, exist_ok=True)
            time.sleep(0.05)

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def serving(folder, is_minio):
    server = Server(folder, is_minio)
    server.start()
    try:
        yield server
    finally:
        server.stop()
