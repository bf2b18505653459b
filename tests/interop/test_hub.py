"""`hf://` through the real huggingface_hub, against a stand-in Hub on loopback that counts calls and bytes."""

import hashlib
import json
import sys
from collections import Counter
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.corpus.remote_samples import serving
from tests.dedup.samples import SECRET, code, jsonl, parquet, rows_of, write
from tests.interop.support import run

pytest.importorskip("huggingface_hub")

API, RESOLVE = "/api/datasets/lab/code", "/datasets/lab/code/resolve/main/"
SHARDS, MOST_CALLS = 400, 500


class Hub:
    def __init__(self, files):
        self.files, self.calls, self.sent = files, [], []

    def __call__(self, request):
        path, query = unquote(urlsplit(request.path).path), parse_qs(urlsplit(request.path).query)
        if path.startswith(RESOLVE):
            content = self.files[path.removeprefix(RESOLVE)]
            body = content[request.span.start : request.span.stop] if request.span else content
            self.sent.append(len(body))
            return 206 if request.span else 200, {}, body
        if not path.startswith(API):
            return 404
        self.calls.append(path.removeprefix(API).removeprefix("/").partition("/")[0] or "repo")
        if len(self.calls) > MOST_CALLS:
            return 429
        folder = path.removeprefix(f"{API}/tree/main").strip("/")
        is_deep = query.get("recursive", [""])[0].lower() == "true"
        answer = {"id": "lab/code", "sha": "0" * 40} if "/tree/" not in path else self._tree(folder, is_deep)
        return 200, {"Content-Type": "application/json"}, json.dumps(answer).encode()

    def _tree(self, folder, is_deep):
        entries, depth = {}, len(folder.split("/")) if folder else 0
        for name in (name for name in self.files if name.startswith(f"{folder}/".lstrip("/"))):
            parts = name.split("/")
            for end in range(depth + 1, (len(parts) if is_deep else depth + 1) + 1):
                path = "/".join(parts[:end])
                kind, size = ("file", len(self.files[name])) if path == name else ("directory", 0)
                entries[path] = {
                    "type": kind,
                    "path": path,
                    "size": size,
                    "oid": hashlib.sha1(path.encode()).hexdigest(),
                }
        return list(entries.values())


@pytest.fixture(scope="module", params=["jsonl", "parquet"])
def files(request):
    """Small shards in many folders, and a few that are large enough to be read in ranges or cut into parts."""
    made = {}
    for number in range(SHARDS):
        rows = {0: 8000, 1: 2500, 2: 800}.get(number, 3)
        texts = [code(f"{number} {row}") for row in range(rows)] + [SECRET] * (number == SHARDS - 1)
        is_jsonl = request.param == "jsonl"
        content = jsonl(rows_of(*texts)) if is_jsonl else parquet({"text": texts}, row_group_size=1000)
        made[f"data/lang={number % 100}/{number}.{request.param}"] = content
    return made


@pytest.mark.parametrize(("command", "place"), [("dedup", ""), ("dedup", "@main/data"), ("index", "")])
def test_calls_do_not_grow_with_the_shards_and_each_byte_is_read_once(files, tmp_path, command, place):
    write(tmp_path / "repo/a.py", SECRET)
    hub, address = Hub(files), f"hf://datasets/lab/code{place}"
    with serving(tmp_path) as server:
        server.meddle = hub
        settings = {"HF_ENDPOINT": server.address, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(tmp_path / "home")}

        def bundlekit(*words):
            words = (sys.executable, "-m", "bundlekit", *words, "--jobs", "4", "--json")
            return json.loads(run(*words, cwd=tmp_path, check=False, no_proxy="*", HF_TOKEN="", **settings).stdout)

        if command == "index":
            bundlekit("index", address, "-o", address := "index")
        report = bundlekit("dedup", "repo", "--against", address)
    calls, share = Counter(hub.calls), sum(hub.sent) / sum(map(len, files.values()))
    assert (report["corpus"]["unread"], len(report["matches"])) == ([], 1)
    assert calls["tree"] <= 4 and calls.total() <= 20 and share < 1.03
