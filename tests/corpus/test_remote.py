import base64
import json
import logging
import os
import pickle
import random
import ssl
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import bundlekit
from bundlekit._corpus import remote as remote_file
from bundlekit._corpus import remote as retries
from bundlekit._corpus import remote as store
from bundlekit._corpus import remote_http, shards, streams
from bundlekit._corpus.addresses import is_address, shown, without_secrets
from tests.corpus.remote_samples import every_format, outcome, serving
from tests.dedup.samples import SECRET, code, found, gaps, jsonl, parquet, rows_of, write

ROWS = jsonl(rows_of(*map(code, range(100)), SECRET))
CLEAN = jsonl(rows_of(*map(code, range(100))))


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(retries, "WAITS", (0.001,) * 3)
    monkeypatch.setattr(remote_file, "BLOCK_SIZE", 1 << 16)
    retries.OUTAGES.clear()


@pytest.fixture
def server(tmp_path):
    (tmp_path / "corpus").mkdir()
    write(tmp_path / "repo/a.py", SECRET)
    with serving(tmp_path) as server:
        server.put = lambda name, content: write(tmp_path / "corpus" / name, content)
        server.scan = lambda place="corpus": bundlekit.dedup(tmp_path / "repo", against=f"{server.address}/{place}")
        yield server


def is_read(request):
    return bool(request.span) and len(request.span) > 1


def said(report):
    return " ".join(finding.message for finding in report.findings)


@pytest.mark.parametrize(
    ("kind", "small"),
    [("http", True), ("http", False), ("http-without-ranges", False), ("memory", False), ("file", True)],
)
def test_an_address_gives_the_result_of_the_local_copy(scan, server, tmp_path, monkeypatch, kind, small):
    corpus, repo = every_format()
    if not small:
        monkeypatch.setattr(shards, "SHARD_SIZE", 4000)
        monkeypatch.setattr(streams, "SMALL_FILE", 0)
        monkeypatch.setattr(remote_file, "BLOCK_SIZE", 3000)
        monkeypatch.setattr(remote_file, "_SMALLEST_READ", 500)
    local = scan(corpus, repo)
    assert (len(local.matches), gaps(local)) == (len(repo), set())
    address, server.has_ranges = f"{server.address}/corpus", kind == "http"
    if kind == "memory":
        address = f"memory://{tmp_path.name}"
        pytest.importorskip("fsspec").filesystem("memory").pipe({f"{address}/{k}": v for k, v in corpus.items()})
    elif kind == "file":
        address = (tmp_path / "corpus").as_uri()
    assert outcome(bundlekit.dedup(tmp_path / "repo", against=address)) == outcome(local)
    one = bundlekit.dedup(tmp_path / "repo", against=f"{address}/lang=py/groups.parquet")
    assert found(one) == [("parquet.py", "exact", "groups.parquet", 30)]


def test_the_plan_and_the_digest_are_those_of_the_local_copy(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", 4000)
    for name, content in every_format()[0].items():
        server.put(name, content)
    corpora = [shards.find_corpus(place) for place in (str(tmp_path / "corpus"), f"{server.address}/corpus/")]
    plans = [pickle.loads(pickle.dumps(list(shards.shards_of(corpus)))) for corpus in corpora]
    local, remote = ([([s.name for s in each.sources], each.part, each.first_row) for each in plan] for plan in plans)
    assert local == remote
    assert sum(part is not None for _, part, _ in remote) > 4
    assert len(set(map(shards.corpus_digest, corpora))) == 1


def test_the_stamp_changes_with_the_file(server, tmp_path):
    def stamps():
        places = (str(tmp_path / "corpus"), f"{server.address}/corpus")
        return [shards.find_corpus(place).sources[0].stamp for place in places]

    os.utime(server.put("a.jsonl", ROWS), (1, 1))
    before = stamps()
    assert stamps() == before
    server.put("a.jsonl", ROWS[::-1])
    assert all(0 != old != new for old, new in zip(before, stamps(), strict=True))


def test_only_the_wanted_columns_are_fetched(server, tmp_path):
    pictures = [random.Random(row).randbytes(1 << 20) for row in range(8)]
    size = (
        server.put("a.parquet", parquet({"text": [SECRET] * 8, "picture": pictures}, row_group_size=1)).stat().st_size
    )
    report = bundlekit.dedup(tmp_path / "repo", against=f"{server.address}/corpus", text_field="text")
    assert (report.verdict, report.corpus.documents) == ("fail", 8)
    assert sum(len(span or ()) for _, span in server.requests) < size / 8


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("fault", [429, "cut"])
def test_a_passing_fault_costs_only_the_range_that_it_hit(server, fault, has_ranges):
    server.put("a.jsonl", ROWS)
    tries, server.has_ranges = Counter(), has_ranges

    def twice(request):
        tries[key := (request.path, request.span if has_ranges else is_read(request))] += 1
        return fault if tries[key] <= 2 and request.path != "/corpus/" else None

    server.meddle = twice
    report = server.scan()
    assert (found(report), gaps(report)) == ([("a.py", "exact", "a.jsonl", 100)], set())
    assert max(tries.values()) <= 4


@pytest.mark.parametrize(
    ("name", "fault"),
    [*(("a.jsonl", fault) for fault in (500, 404, "cut", "stall")), ("a.parquet", 403), ("a.parquet", "cut")],
)
def test_a_shard_that_keeps_failing_is_unread_and_the_others_are_read(server, monkeypatch, name, fault):
    monkeypatch.setattr(streams, "SMALL_FILE", 0)
    monkeypatch.setattr(store, "TIMEOUT", 1.5 if fault == "stall" else 20)
    monkeypatch.setattr(retries, "WAITS", ())
    server.put(name, CLEAN if name == "a.jsonl" else parquet({"text": list(map(code, range(100)))}))
    server.put("b.jsonl", jsonl(rows_of(code(1))))
    server.meddle = lambda request: fault if name in request.path and request.span.start > 100_000 else None
    report = server.scan()
    assert (report.verdict, report.corpus.unread) == ("incomplete", [name])
    assert "damaged" not in said(report)
    assert report.corpus.documents >= 1


@pytest.mark.parametrize("content", [CLEAN, CLEAN[:1000], CLEAN + ROWS], ids=["same size", "shorter", "longer"])
def test_a_shard_that_changes_is_unread(server, content):
    os.utime(server.put("a.jsonl", CLEAN), (1, 1))
    server.meddle = lambda request: server.put("a.jsonl", content) if is_read(request) and request.span.start else None
    report = server.scan()
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["a.jsonl"])
    assert "changed during the scan" in said(report)


def test_an_answer_of_accepted_is_not_the_shard(server, monkeypatch):
    server.put("a.jsonl", ROWS)
    monkeypatch.setattr(server.RequestHandlerClass.func, "error_content_type", "text/plain")
    server.meddle = lambda request: 202 if "a.jsonl" in request.path else None
    report = server.scan()
    assert (report.verdict, report.corpus.unread) == ("incomplete", ["a.jsonl"])
    assert "202" in said(report)


def test_a_dead_server_is_not_retried_for_every_shard(server, monkeypatch):
    monkeypatch.setattr(retries, "_PAUSE_FACTOR", 10**6)
    for number in range(30):
        server.put(f"{number}.jsonl", jsonl(rows_of(code(number, 3))))
    reads = []
    server.meddle = lambda request: (reads.append(request.path) or 503) if is_read(request) else None
    report = server.scan()
    assert (report.verdict, len(report.corpus.unread)) == ("incomplete", 30)
    assert len(set(reads)) <= 12


@pytest.mark.parametrize("place", ["/corpus", "/corpus/inner/", "/corpus/inner/b.jsonl"])
@pytest.mark.parametrize("status", [500, 403])
def test_a_listing_that_fails_is_no_pass(server, place, status):
    server.put("a.jsonl", CLEAN)
    server.put("inner/b.jsonl", CLEAN)
    server.meddle = lambda request: status if request.path == place else None
    report = server.scan()
    assert (report.verdict, len(report.corpus.unread)) == ("incomplete", 1)
    assert str(status) in said(report)


@pytest.mark.parametrize(
    "page",
    [
        '<html><title>Index of /corpus</title><a href="?C=N;O=D">Name</a><a href="/">Up</a><A HREF="a%20b"></A></html>',
        '<html><h1>Index of /corpus/</h1><pre><a href="../">../</a>\n<a href="./a%20b">a b</a> 1K\n</pre></html>\r\n',
        '<!doctype html>\n<pre>\n<a href="a%20b">a b</a>\n</pre>\n',
    ],
    ids=["with sorting links", "with a parent link", "bare"],
)
def test_listings_in_other_styles_and_one_that_is_cut(server, page):
    def listing(text):
        return lambda request: (
            (200, {"Content-Type": "text/html"}, text.encode()) * (request.path == "/corpus/") or None
        )

    server.meddle = listing(page)
    server.put("a b", SECRET)
    report = server.scan()
    assert (found(report), gaps(report)) == ([("a.py", "exact", "a b", None)], set())
    server.meddle = listing(page[: page.index("a%20b")])
    assert "cannot be listed" in said(server.scan())


@pytest.mark.parametrize("name", ["index.html", "inner/index.html", "inner/index.htm"])
@pytest.mark.parametrize(
    "page",
    [
        '<html><body><a href="a.jsonl">One of our shards</a></body></html>',
        "<html><body><h1>Our data</h1><pre></pre></body></html>",
        "<pre>\n</pre>\n",
        '<pre>\n<a href="a.jsonl">a.jsonl</a>\n</pre>\n',
        '<html><title>Index of /corpus</title><a href="a.jsonl">a.jsonl</a></html>',
    ],
    ids=["prose", "prose with an empty pre", "an empty pre", "like Go's", "saved from an earlier listing"],
)
def test_a_web_page_is_no_listing(server, name, page):
    for file, content in {name: page, "a.jsonl": CLEAN, "inner/a.jsonl": CLEAN, "inner/b.jsonl": ROWS}.items():
        server.put(file, content)
    report = server.scan()
    assert (report.verdict, "web page" in said(report)) == ("incomplete", True)


@pytest.fixture
def slept(monkeypatch):
    """The waits, which pass at once and move the clock."""
    waits, clock = [], time.monotonic
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=waits.append, monotonic=lambda: clock() + sum(waits)))
    return waits


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("place", ["/corpus/", "/corpus/a.jsonl"])
@pytest.mark.parametrize(("seconds", "as_date"), [(25, False), (300, False), (300, True)])
def test_a_server_that_asks_for_a_wait_gets_it(server, slept, status, place, seconds, as_date):
    server.put("a.jsonl", ROWS)

    def busy(request):
        wait = formatdate(time.time() + seconds + 1, usegmt=True) if as_date else seconds
        return (status, {"Retry-After": wait}) if request.path == place and sum(slept) < seconds else None

    server.meddle = busy
    report = server.scan()
    assert (found(report), gaps(report)) == ([("a.py", "exact", "a.jsonl", 100)], set())
    assert seconds <= sum(slept) <= (2 * seconds if as_date else seconds)


@pytest.mark.parametrize("wait", ["25", "86400", "0", "soon"])
def test_waiting_has_an_end(server, slept, wait):
    server.meddle = lambda _: (429, {"Retry-After": wait})
    report = server.scan()
    assert (report.verdict, "429" in said(report)) == ("incomplete", True)
    assert sum(slept) <= retries.LONGEST_WAIT


def test_a_redirect_to_another_server_drops_the_login_and_nothing_is_logged(server, tmp_path, caplog):
    server.put("a.jsonl", ROWS)
    logins = {}
    with serving(tmp_path) as named, caplog.at_level(logging.DEBUG):

        def moved(request):
            logins[request.server] = request.headers["Authorization"]
            return (302, {"Location": f"{server.address}/corpus/a.jsonl"}) if request.server is named else None

        named.meddle = server.meddle = moved
        address = named.address.replace("//", "//me:pw@") + "/a.jsonl?sig=s3cr3t"
        assert found(bundlekit.dedup(tmp_path / "repo", against=address)) == [("a.py", "exact", "a.jsonl", 100)]
    assert logins == {named: "Basic bWU6cHc=", server: None} and "s3cr3t" not in caplog.text


def test_the_environments_proxy_is_used(server, tmp_path, monkeypatch):
    server.put("a.jsonl", ROWS)
    logins = set()

    def forward(request):
        logins.add(request.headers["Proxy-Authorization"])
        request.path = request.path.removeprefix(server.address)

    with serving(tmp_path) as proxy:
        proxy.meddle = forward
        monkeypatch.setenv("http_proxy", proxy.address.replace("//", "//me:pw@"))
        monkeypatch.setenv("no_proxy", "example.org")
        assert found(server.scan("corpus/a.jsonl")) and not server.requests and logins == {"Basic bWU6cHc="}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert found(server.scan("corpus/a.jsonl")) and server.requests


@pytest.mark.parametrize(("trusted", "host"), [(True, "127.0.0.1"), (False, "127.0.0.1"), (True, "127.0.0.2")])
def test_a_certificate_must_be_trusted_and_name_the_server(server, tmp_path, monkeypatch, trusted, host):
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(1)
    name = x509.Name.from_rfc4514_string("CN=corpus")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(host))]), critical=False)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    pem = write(tmp_path / "pem", draft.sign(key, hashes.SHA256()).public_bytes(form[0]) + key.private_bytes(*form))
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    remote_http._pools.cache_clear()
    server.put("a.jsonl", ROWS)
    with serving(tmp_path, tls) as secure:
        report = bundlekit.dedup(tmp_path / "repo", against=f"{secure.address}/corpus/a.jsonl")
    is_sound = trusted and host == "127.0.0.1"
    assert (bool(found(report)), "CERTIFICATE_VERIFY_FAILED" in said(report)) == (is_sound, not is_sound)


def test_what_a_remote_corpus_lacks_or_hides_is_named(server):
    server.put("set/state.json", '{"_data_files": [{"filename": "a.jsonl"}, {"filename": "lost.arrow"}]}')
    server.put("set/a.jsonl", CLEAN)
    server.put("index/bundlekit-index.json", "{}")
    assert server.scan().corpus.unread == ["index", "set/lost.arrow"]


@pytest.mark.parametrize("place", ["typo", "typo/", "corpus/*.jsonl"])
def test_an_address_with_nothing_there_is_wrong_usage(server, place):
    with pytest.raises(bundlekit.UsageError, match="no such bucket, prefix or file"):
        server.scan(place + "?token=hunter2hunter2")


def test_fsspec_addresses_that_cannot_be_used(server, tmp_path, monkeypatch):
    pytest.importorskip("fsspec")
    for address, message in (("memory://nothing/here", "no such"), ("nonsense://a/b", "no kind of address")):
        with pytest.raises(bundlekit.UsageError, match=message):
            bundlekit.dedup(tmp_path / "repo", against=address)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(bundlekit.UsageError, match=r"bundlekit\[fsspec\]"):
        bundlekit.dedup(tmp_path / "repo", against="memory://a")


def test_secrets_reach_the_server_and_nothing_that_is_written(server, tmp_path):
    server.put("a.jsonl", ROWS)
    server.put("b.jsonl", ROWS)
    login = "Basic " + base64.b64encode(b"reader:hunter/2").decode()

    def guard(request):
        is_allowed = request.headers["Authorization"] == login and request.path.endswith("?sig=s3cr3tsignature")
        return 401 if not is_allowed else 500 if "b.jsonl" in request.path else None

    server.meddle = guard
    address = server.address.replace("//", "//reader:hunter%2F2@") + "/corpus?sig=s3cr3tsignature"
    out = tmp_path / "out"
    write(tmp_path / "other/c.jsonl", CLEAN)
    out.mkdir()
    bundlekit.keygen(tmp_path / "key")
    against = [address, tmp_path / "other"]
    report = bundlekit.dedup(tmp_path / "repo", against=against, attest=out / "attestation", key=tmp_path / "key")
    assert report.corpus.unread == [f"{server.address}/corpus/b.jsonl"]
    assert found(report) == [("a.py", "exact", "a.jsonl", 100)]
    written = [report.to_json(), bundlekit.index(address, out / "index").to_json()]
    written += [path.read_bytes().decode("latin-1") for path in out.rglob("*") if path.is_file()]
    written.append(base64.b64decode(json.loads((out / "attestation").read_text())["payload"]).decode())
    assert not any("hunter" in str(text) or "s3cr3t" in str(text) for text in written)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("s3://bucket/@mui/a b.parquet", "s3://bucket/@mui/a b.parquet"),
        ("s3://AKID:wJal/rXU+tn@bucket/data?region=eu-west-1", "s3://bucket/data"),
        ("s3://AKID:/wJalrXU+tn@bucket/data", "s3://bucket/data"),
        ("s3://AKID:12/wJalrXU+tn@bucket/data", "s3://bucket/data"),
        ("https://user:p@ss?word@host/a", "https://host/a"),
        ("https://token@host:8443/a?X-Amz-Signature=abc#top", "https://host:8443/a"),
        ("http://host:8000/@mui/a.jsonl", "http://host:8000/@mui/a.jsonl"),
        ("http://[::1]:8000/a@b", "http://[::1]:8000/a@b"),
        ("hf://datasets/name@main/data", "hf://datasets/name@main/data"),
        ("abfs://container@account.example/a?sig=abc", "abfs://container@account.example/a"),
        ("zip://a.jsonl::ftp://user:password@host/a.zip", "zip://a.jsonl::ftp://host/a.zip"),
        ("simplecache::gs://key:secret@bucket/a", "simplecache::gs://bucket/a"),
    ],
)
def test_an_address_is_shown_without_its_secrets(address, expected):
    assert is_address(address)
    assert shown(address) == expected


def test_paths_are_no_addresses_and_errors_lose_their_secrets():
    assert not any(map(is_address, ["corpus", "C://corpus", "./s3://x", "a:b", "s3:/bucket", None]))
    message = without_secrets("me/pw was refused at ?sig=a%2Bbcdefg (a+bcdefg)", "ftp://me:pw@host/a?sig=a%2Bbcdefg")
    assert message == "…/… was refused at ?… (…)"
