"""A mirror on an S3 server that misbehaves."""

import itertools
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest
from fake_runs import advance, files_of

from rl_train.mirror import contents, manifests
from rl_train.mirror.download import Reader
from rl_train.mirror.store import CHUNK_BYTES, Store, StoreError
from rl_train.mirror.upload import Writer
from rl_train.storage.run_folder import RunFolder

s3 = pytest.importorskip("rl_train.mirror.s3")


class Bucket(BaseHTTPRequestHandler):
    """It cannot delete several objects at once. `server.fault` may give a status, or "stall"."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        url, objects, blocks = urlsplit(self.path), self.server.objects, self.server.blocks
        key = unquote(url.path).removeprefix("/bucket").lstrip("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.server.requests.append((self.command, query.get("partNumber")))
        if (fault := self.server.fault(query)) == "stall":
            self.close_connection = True
            return self.server.is_over.wait()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        match self.command:
            case _ if fault or "delete" in query:
                return self.answer(fault or 400, "<Error><Code>Fault</Code></Error>")
            case "POST" if "uploads" in query:
                return self.answer(200, "<Result><UploadId>1</UploadId></Result>")
            case "POST":
                objects[key] = b"".join(blocks.pop(number) for number in sorted(blocks))
                return self.answer(200, "<Result/>")
            case "PUT" if "partNumber" in query:
                blocks[query["partNumber"]] = body
            case "PUT":
                objects[key] = body
            case "DELETE" if "uploadId" in query:
                blocks.clear()
            case "DELETE":
                objects.pop(key, None)
            case _ if not key:
                entry = "<Contents><Key>{}</Key><Size>{}</Size></Contents>"
                found = "".join(entry.format(name, len(data)) for name, data in objects.items())
                return self.answer(200, f"<ListBucketResult>{found}</ListBucketResult>")
            case _ if span:
                piece = objects[key][int(span[1]) : int(span[2]) + 1]
                return self.answer(206 if piece else 416, piece)
            case _:
                return self.answer(200, objects[key])
        return self.answer(200, "")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"0"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode() if isinstance(body, str) else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.blocks, server.requests = {}, {}, []
        server.fault, server.is_over = lambda query: None, threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in filter(re.compile("(?i)AWS_|.*_proxy$").match, list(os.environ)):
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        options = {"key": "dummy", "secret": "dummy"}
        options["endpoint_url"] = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        monkeypatch.setattr(s3, "PAUSES", [0] * len(s3.PAUSES))
        monkeypatch.setattr("rl_train.storage.files.sync", lambda path: None)
        yield server
        server.is_over.set()
        server.shutdown()


def copied(*steps, epoch=1):
    store, folder = Store("s3://bucket/run"), RunFolder("run").path
    writer = Writer(folder, store, epoch, set())
    for step in steps:
        writer.write(contents.listing(advance("run", step)))
    return store


def fetched(store, name="fetched", warn=pytest.fail):
    Reader(RunFolder(name).path, store, "train", set(), warn).fetch()
    return files_of(name)


def test_copies_are_made_pruned_and_fetched_though_every_third_request_fails(server):
    faults = itertools.cycle([500, None, None, 503, None, None, 502, None, None, 429, None, None])
    server.fault = lambda query: next(faults)
    store = copied(1, 2)
    assert fetched(store) == files_of("run")
    assert len(store.names()) == len(set(files_of("run").values())) + 2


@pytest.mark.parametrize(("status", "tries"), [(500, 6), (503, 6), (403, 1)])
def test_a_request_is_repeated_by_one_layer_and_a_refusal_by_none(server, status, tries):
    store, server.fault = Store("s3://bucket/run"), lambda query: status
    for request in (store.names, lambda: store.write("a", [b"1"]), lambda: [*store.chunks("a", 1)]):
        server.requests.clear()
        with pytest.raises(StoreError):
            request()
        assert len(server.requests) == tries


def test_of_a_large_upload_only_the_block_that_stalls_is_sent_again(server):
    fsspec.config.conf["s3"]["config_kwargs"] = {"read_timeout": 1}
    faults, blocks = ["stall"], [bytes([n]) * CHUNK_BYTES for n in range(3)]
    server.fault = lambda query: query.get("partNumber") == "2" and faults and faults.pop()
    Store("s3://bucket/run").write("a", blocks, 3 * CHUNK_BYTES)
    assert server.objects == {"run/mirror/a": b"".join(blocks)}
    assert [number for _, number in server.requests if number] == ["1", "2", "2", "3"]


def test_an_upload_that_fails_leaves_no_blocks_to_be_billed(server):
    server.fault = lambda query: query.get("partNumber") == "2" and 403
    with pytest.raises(StoreError):
        Store("s3://bucket/run").write("a", [b"1", b"2"])
    assert server.objects == server.blocks == {}


def test_an_emptied_object_is_named_and_left_out_and_the_next_copy_mends_it(server):
    store, said = copied(1), []
    server.objects[f"run/mirror/{manifests.newest(store).files['config.gin'].name}"] = b""
    assert fetched(store, warn=said.append).keys() == files_of("run").keys() - {"config.gin"}
    assert "has lost config.gin" in said[0]
    assert fetched(copied(2, epoch=2), "mended") == files_of("run")
