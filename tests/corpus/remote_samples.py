"""A corpus in every format, and a loopback web server that can be told to misbehave."""

import bz2
import gzip
import io
import json
import os
import re
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import zstandard

from tests.dedup.samples import code, jsonl, parquet, rows_of

LITTER = b"\x00\x05\x16\x07" + bytes(40)


def every_format():
    """The corpus's files, and a repo with one file that lies in each."""
    repo = {}

    def texts(name):
        repo[f"{name}.py"] = code(name)
        return [code(f"{name}{row}", 5) for row in range(30)] + [code(name), code(0)]

    corpus = {
        "rows/plain.jsonl": jsonl(rows_of(*texts("plain"))),
        "rows/packed.jsonl.zst": zstandard.compress(jsonl(rows_of(*texts("zstd")))),
        "rows/packed.json.gz": gzip.compress(jsonl(rows_of(*texts("gzip")))),
        "rows/packed.jsonl.bz2": bz2.compress(jsonl(rows_of(*texts("bzip2")))),
        "rows/array.json": json.dumps(rows_of(*texts("array"))).encode(),
        "rows/sheet.csv": ("text\n" + "".join(f'"{text}"\n' for text in texts("csv"))).encode(),
        "lang=py/groups.parquet": parquet({"text": texts("parquet"), "stars": range(32)}, row_group_size=4),
        "lang=py/._groups.parquet": LITTER,
        "records.arrow": _arrow(texts("arrow")),
        "members.tar": _tar(texts("tar")[-2].encode()),
        "members.zip": _zip(texts("zip")[-2]),
        "café 100% #1+a.txt": texts("file")[-2].encode(),
        "empty.txt": b"",
        ".git/config": b"[core]\n",
    }
    return corpus, repo


def outcome(report):
    """All that must not depend on where the corpus lies."""
    said = json.loads(report.to_json())
    return {key: said[key] for key in ("verdict", "corpus", "matches", "findings")}


def _arrow(texts):
    table, sink = pa.table({"text": texts}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _tar(content):
    member, sink = tarfile.TarInfo("a.py"), io.BytesIO()
    member.size = len(content)
    with tarfile.open(fileobj=sink, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return sink.getvalue()


def _zip(text):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.py", text)
    return sink.getvalue()


def send(handler, status, headers, body=b""):
    handler.send_response(status)
    for name, value in {"Content-Length": len(body), **headers}.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.wfile.write(body)


class _Handler(SimpleHTTPRequestHandler):
    """`server.meddle(handler)` may return a status to answer with, a whole answer, "cut" or "stall"."""

    def do_GET(self):
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        self.span = span and range(int(span[1]), int(span[2]) + 1)
        self.server.requests.append((self.path, self.span))
        fault, path = self.server.meddle(self), self.translate_path(self.path)
        if isinstance(fault, int):
            self.send_error(fault)
        elif isinstance(fault, tuple):
            send(self, *fault)
        elif fault == "stall":
            self.server.stopping.wait(5)
        elif not os.path.isfile(path):
            super().do_GET()
        else:
            with open(path, "rb") as file, suppress(ConnectionError):
                self._send(file.read(), os.stat(path).st_mtime_ns, is_cut=fault == "cut")

    def _send(self, content, version, *, is_cut):
        span, size = self.server.has_ranges and self.span, len(content)
        if span and span.start >= size:
            return self.send_error(416)
        self.send_response(206 if span else 200)
        if span:
            content = content[span.start : span.stop]
            self.send_header("Content-Range", f"bytes {span.start}-{span.start + len(content) - 1}/{size}")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{version}"')
        self.end_headers()
        return self.wfile.write(content[: len(content) // 2] if is_cut else content)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(folder, tls=None):
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.requests, server.meddle, server.has_ranges = [], lambda _: None, True
        server.address, server.stopping = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", threading.Event()
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
            thread.join()
