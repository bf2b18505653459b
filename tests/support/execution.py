"""A corpus of many small shards with copies planted in it, and executors that misbehave."""

import io
import random
import tarfile
from concurrent.futures import Executor, Future
from pathlib import Path

import bundlekit
from tests.dedup.samples import code, jsonl, parquet, rows_of, write

SHARD_SIZE = 6000
TEXTS = [code(f"planted {number}", 14) for number in range(4)]


class Site:
    """With `SHARD_SIZE` in force, the JSONL and Parquet files are cut into parts and the rest is grouped."""

    def __init__(self, folder, seed=0):
        self.folder, self.repo, self.corpus, self.work = folder, folder / "repo", folder / "corpus", folder / "work"
        chance = random.Random(seed)

        def texts(count):
            forms = [str, str.upper, lambda text: code(chance.random(), 3) + text, lambda _: code(chance.random(), 14)]
            return [chance.choice(forms)(chance.choice(TEXTS)) for _ in range(count)]

        for number, text in enumerate(TEXTS):
            write(self.repo / f"f{number}.py", text)
        write(self.corpus / "a.jsonl", jsonl(rows_of(*texts(chance.randint(14, 20)))))
        write(self.corpus / "b.parquet", parquet({"text": texts(16)}, row_group_size=4, compression="none"))
        write(self.corpus / "c.tar", tar({"src/café.py": texts(1)[0], "src/b.py": TEXTS[0]}))
        for number, text in enumerate(texts(6)):
            write(self.corpus / f"plain/{number}.txt", text)

    def make_clean(self):
        for number in range(len(TEXTS)):
            write(self.repo / f"f{number}.py", code(f"unseen {number}", 14))
        return self

    def scan(self, **options):
        return bundlekit.dedup(self.repo, against=self.corpus, **{"jobs": 1, **options})

    def index(self, name, **options):
        return bundlekit.index(self.corpus, self.folder / name, **{"jobs": 1, **options})

    def stored(self, name):
        top = self.folder / name
        return {path.relative_to(top): path.read_bytes() for path in top.rglob("*") if path.is_file()}

    def kept(self):
        return sorted(Path(self.work).glob("*/??/[0-9a-f]*"))


def tar(files):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return sink.getvalue()


class Inline(Executor):
    """Does each order at once. `before` sees it first, and may raise in its place."""

    def __init__(self, before=lambda order: None):
        self.before = before

    def submit(self, function, order):
        future = Future()
        try:
            self.before(order)
            future.set_result(function(order))
        except Exception as error:
            future.set_exception(error)
        return future


def names(order):
    return [source.name for job in (order.job, *order.more) for source in job.shard.sources]
