"""Documents that a trusted key did sign, and that must fail all the same."""

import json
from base64 import b64encode

import pytest

from tests.support import Item, line

HEADER = b"bundlekit-files 1\n"


def test_an_envelope_written_without_bundlekit_verifies(forger):
    assert forger.sign().verify().verdict == "pass"


@pytest.mark.parametrize(
    "claim",
    [
        {"format": "predev-task/1"},
        {"version": "2"},
        {"producer": "Another"},
        {"source": {"license": "Apache-2.0"}},
        {"source": {"license": "MIT", "name": "x"}},
        {"source": {"license": "MIT", "commit": "ab"}},
        {"review_policy": "twice"},
        {"contamination": "none"},
        {"rights": {"exclusive": True}},
        {"files": 1},
        {"bytes": 1},
        {"repo_tree_hash": "blake3:" + "0" * 64},
    ],
    ids=str,
)
def test_each_predicate_field_must_agree(forger, claim):
    outcome = forger.sign(statement=forger.statement(**claim)).verify(integrity_only=True)
    assert outcome.errors == {"provenance.mismatch"}
    assert f"`{next(iter(claim))}`" in outcome.said("provenance.mismatch")


def test_the_repo_hash_cannot_be_left_out(forger, bundle):
    bundle.write("env/environment/repo/a.py", "a")
    assert forger.sign().verify(integrity_only=True).errors == {"provenance.mismatch"}


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        (lambda s: s["subject"][0].update(name="other"), "mismatch"),
        (lambda s: s["subject"][0]["digest"].update(sha256="0" * 64), "mismatch"),
        (lambda s: s["subject"].append(s["subject"][0]), "malformed"),
        (lambda s: s["subject"].clear(), "malformed"),
        (lambda s: s.update(_type="https://in-toto.io/Statement/v0.1"), "malformed"),
        (lambda s: s.update(predicateType="urn:bundlekit:receipt:1"), "malformed"),
        (lambda s: s.update(predicateType="urn:bundlekit:provenance:2"), "unsupported-version"),
        (lambda s: s.update(predicate=None), "malformed"),
        (lambda s: s["predicate"].update(audited=True), "malformed"),
        (lambda s: s["predicate"].update(files=float(s["predicate"]["files"])), "malformed"),
        (lambda s: s["predicate"].update(signed_at="2026-02-30T00:00:00Z"), "malformed"),
        (lambda s: s.update(extra=float("nan")), "malformed"),
        (lambda s: s.update(extra="\ud800"), "malformed"),
    ],
)
def test_bent_statement(forger, bend, code):
    bend(statement := forger.statement())
    assert forger.sign(statement=statement).verify().errors == {f"provenance.{code}"}


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        (lambda text: text.replace(b'"producer"', b'"producer": "Other", "producer"'), "provenance.malformed"),
        (lambda text: b"\xef\xbb\xbf" + text, "provenance.malformed"),
        (lambda text: text + b"{}", "provenance.malformed"),
        (lambda text: b"\xff", "provenance.malformed"),
        (lambda text: b"[" * 65 + b"]" * 65, "limit.exceeded"),
        (lambda text: b"[" * 200_000, "limit.exceeded"),
    ],
)
def test_statement_that_is_not_strict_json(forger, bend, code):
    assert forger.sign(statement=bend(json.dumps(forger.statement()).encode())).verify().errors == {code}


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        (lambda text: text[:-1], "provenance.malformed"),
        (lambda text: text + b"\n", "provenance.malformed"),
        (lambda text: text.replace(b"\n", b"\r\n"), "provenance.malformed"),
        (lambda text: text + text.splitlines(True)[-1], "provenance.malformed"),
        (lambda text: text + line("f", b"", "A"), "provenance.malformed"),
        (lambda text: text + line("d", b"x", "z"), "provenance.malformed"),
        (lambda text: text + line("q", b"", "z"), "provenance.malformed"),
        (lambda text: text + line("f", b"", "z\udcff"), "provenance.malformed"),
        (lambda text: text.replace(b"\nl ", b"\nl 0"), "provenance.malformed"),
        (lambda text: text.replace(HEADER, HEADER + line("f", b"", "PROVENANCE.sig")), "provenance.malformed"),
        (lambda text: text.replace(HEADER, b"bundlekit-files 2\n"), "provenance.unsupported-version"),
        (lambda text: text + line("d", b"", "z/../../z"), "archive.unsafe-path"),
        (lambda text: text + line("d", b"", "run/below"), "archive.unsafe-path"),
        (lambda text: text + line("b", b"", "z"), "provenance.malformed"),
    ],
)
def test_bent_listing(forger, bend, code):
    assert forger.sign(listing=bend(forger.listing())).verify().errors == {code}


def test_a_withheld_part_is_never_a_pass(forger):
    assert forger.sign(listing=forger.listing(Item("tests", b"", "w"))).verify().errors == {"provenance.mismatch"}
    forger.bundle.declare(withheld=["tests"])
    assert forger.sign(listing=forger.listing(Item("tests", b"", "w"))).verify().verdict == "incomplete"


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        (lambda e: e.update(signatures=[]), "missing"),
        (lambda e: e.update(payloadType="text/plain"), "invalid"),
        (lambda e: e.update(payload=e["payload"] + "\n"), "invalid"),
        (lambda e: e.update(payload=b64encode(b"{}").decode()), "invalid"),
        (lambda e: e.update(signatures=e["signatures"] * 65), "invalid"),
        (lambda e: e["signatures"][0].update(sig=b64encode(bytes(64)).decode()), "invalid"),
        (lambda e: e["signatures"][0].update(sig=""), "invalid"),
        (lambda e: e["signatures"][0].update(sig="é"), "invalid"),
        (lambda e: e["signatures"][0].update(sig="", keyid=""), "untrusted"),
    ],
)
def test_bent_signature_file(bundle, bend, code):
    bend(envelope := json.loads(bundle.sealed().read("PROVENANCE.sig")))
    outcome = bundle.write("PROVENANCE.sig", json.dumps(envelope)).verify()
    assert (outcome.errors, outcome.report.signers) == ({f"signature.{code}"}, [])


def test_a_trusted_keyid_on_another_keys_signature(forger, bundle, other_key):
    payload = forger.sign().read("PROVENANCE.json")
    envelope = forger.signature(payload, other_key)
    envelope["signatures"][0]["keyid"] = forger.signature(payload)["signatures"][0]["keyid"]
    assert bundle.write("PROVENANCE.sig", json.dumps(envelope)).verify().errors == {"signature.invalid"}
