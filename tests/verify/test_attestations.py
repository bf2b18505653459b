import json
import random
from base64 import b64decode

import pytest
from blake3 import blake3

import bundlekit
from bundlekit._cli.main import run
from tests.support import Outcome, tree_of


def prose(seed, words=300):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(words)) + "\n"


@pytest.fixture
def sold(bundle):
    return bundle.write("src/secret_plan.txt", prose(1)).sealed()


@pytest.fixture
def corpus(tmp_path):
    def holding(*texts, tail=""):
        rows = "".join(json.dumps({"text": text}) + "\n" for text in (prose(2), *texts))
        (tmp_path / "corpus.jsonl").write_text(rows + tail)
        return tmp_path / "corpus.jsonl"

    return holding


@pytest.fixture
def scanned(sold, corpus, other_key, tmp_path):
    def attestation(*texts, source=sold, tail=""):
        bundlekit.dedup(source, against=corpus(*texts, tail=tail), attest=tmp_path / "scan.att", key=other_key.private)
        return tmp_path / "scan.att"

    return attestation


@pytest.fixture
def both(key, other_key):
    return [key.public, other_key.public]


def payload(file):
    return json.loads(b64decode(json.loads(file.read_text())["payload"]))


def test_a_clean_scan_is_shown_and_leaves_the_bundle_alone(sold, scanned, both, capsys):
    before, file = tree_of(sold.path), scanned()
    report = sold.verify(trust=both, attestation=file).report
    assert (report.verdict, tree_of(sold.path)) == ("pass", before)
    assert [(each.command, each.signers[0].name) for each in report.attestations] == [("dedup", "other")]
    predicate = payload(file)["predicate"]
    assert predicate["parameters"]["depth"] == "full"
    assert run(["verify", str(sold.path), f"--trust={both[0]}", f"--trust={both[1]}", f"--attestation={file}"]) == 0
    assert predicate["corpus"]["digest"] in capsys.readouterr().out


def test_the_corpus_digest_follows_its_bytes(scanned):
    digests = [payload(scanned(*texts))["predicate"]["corpus"]["digest"] for texts in ([], [], [prose(3)])]
    assert digests[0] == digests[1] != digests[2]


def test_an_attested_overlap_fails(sold, scanned, both):
    assert sold.verify(trust=both, attestation=scanned(prose(1))).errors == {"provenance.attested-failure"}


def test_an_incomplete_scan_is_no_pass(sold, scanned, both):
    assert sold.verify(trust=both, attestation=scanned(tail='{"text": "cut')).verdict == "incomplete"


def test_one_made_for_other_bytes_is_refused(sold, scanned, both):
    file = scanned()
    assert sold.write("README.md", "new").sealed().verify(trust=both, attestation=file).errors == {
        "provenance.mismatch"
    }


def test_one_by_an_unknown_key_is_refused(sold, scanned):
    assert sold.verify(attestation=scanned()).errors == {"signature.untrusted"}


def test_without_trust_it_is_not_shown(sold, scanned):
    report = sold.verify(trust=None, attestation=scanned()).report
    assert (report.verdict, report.attestations) == ("incomplete", [])


def test_a_bundles_own_signature_is_no_attestation(sold):
    assert sold.verify(attestation=sold / "PROVENANCE.sig").errors == {"provenance.malformed"}


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        (lambda s: s.update(predicateType="urn:bundlekit:attestation:replay:1"), "provenance.malformed"),
        (lambda s: s.update(predicateType="urn:bundlekit:attestation:dedup:2"), "provenance.unsupported-version"),
        (lambda s: s["predicate"].update(findings=[{"severity": "error"}]), "provenance.malformed"),
        (lambda s: s["predicate"].pop("verdict"), "provenance.malformed"),
        (lambda s: s.update(subject=[]), "provenance.malformed"),
    ],
)
def test_a_validly_signed_but_unsound_one_is_refused(sold, scanned, forger, bend, code):
    statement = payload(file := scanned())
    bend(statement)
    file.write_text(json.dumps(forger.signature(json.dumps(statement).encode())))
    assert sold.verify(attestation=file).errors == {code}


def test_a_receipt_verifies(sold, other_key, both, tmp_path):
    sold.verify(attest=tmp_path / "receipt", key=other_key.private)
    assert payload(tmp_path / "receipt")["predicateType"] == "urn:bundlekit:attestation:verify:1"
    assert sold.verify(trust=both, attestation=tmp_path / "receipt").verdict == "pass"


def test_attesting_needs_a_key_and_a_place_outside_the_bundle(sold, key, tmp_path):
    with pytest.raises(bundlekit.UsageError, match="--key"):
        sold.verify(attest=tmp_path / "receipt")
    with pytest.raises(bundlekit.UsageError, match="somewhere else"):
        sold.verify(attest=sold / "receipt", key=key.private)


@pytest.fixture
def fingerprints(sold, tmp_path):
    assert bundlekit.fingerprint(sold, tmp_path / "task.fp")
    return tmp_path / "task.fp"


def test_a_fingerprint_file_holds_no_path_or_text_and_is_repeatable(sold, fingerprints, tmp_path):
    data = fingerprints.read_bytes()
    assert not any(word.encode() in data for word in ("secret_plan", "src", "README", *prose(1).split()))
    bundlekit.fingerprint(sold.packed(), tmp_path / "again.fp")
    assert (tmp_path / "again.fp").read_bytes() == data


def test_the_vendor_maps_a_blind_result_back(sold, fingerprints, corpus, tmp_path):
    blind = bundlekit.dedup(fingerprints, against=corpus(prose(4) + prose(1)))
    [match] = json.loads(blind.to_json())["matches"]
    assert "path" not in match and "lines" not in match
    assert sold.read("PROVENANCE.files").split(b"\n")[match["entry"] - 1].endswith(b" src/secret_plan.txt")
    (tmp_path / "result.json").write_text(blind.to_json())
    resolved = bundlekit.fingerprint(sold, resolve=tmp_path / "result.json")
    assert [match.path for match in resolved.matches] == ["src/secret_plan.txt"]
    assert "src/secret_plan.txt" in Outcome(resolved).paths("dedup.overlap")
    changed = bundlekit.fingerprint(sold.write("a.txt", "shifts the lines"), resolve=tmp_path / "result.json")
    assert Outcome(changed).errors == {"provenance.mismatch"}


@pytest.mark.parametrize("integrity_only", [False, True])
def test_verify_confirms_a_fingerprint_file(sold, fingerprints, carrier, integrity_only):
    report = sold.carried(carrier).verify(fingerprint=fingerprints, integrity_only=integrity_only).report
    assert report and ("fingerprint", "pass") in [(check.name, check.status) for check in report.checks]


def test_another_repos_fingerprints_are_caught_even_under_this_id(sold, fingerprints):
    old_id = sold.verify().report.bundle.id
    sold.write("src/secret_plan.txt", prose(5)).sealed()
    assert sold.verify(fingerprint=fingerprints).errors == {"provenance.mismatch"}
    body = fingerprints.read_bytes()[:-32].replace(old_id.encode(), sold.verify().report.bundle.id.encode())
    fingerprints.write_bytes(body + blake3(body).digest())
    assert "not those of" in sold.verify(fingerprint=fingerprints).said("provenance.mismatch")


def test_a_blind_scan_counts_only_with_its_fingerprint_file(sold, scanned, fingerprints, both):
    file = scanned(source=fingerprints)
    assert sold.verify(trust=both, attestation=file).verdict == "incomplete"
    assert sold.verify(trust=both, attestation=file, fingerprint=fingerprints).verdict == "pass"


def test_a_damaged_fingerprint_file_never_passes(fingerprints, corpus):
    good, rows = fingerprints.read_bytes(), corpus()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(0, len(good), 97)]
    for data in (*flipped, *(good[:size] for size in range(0, len(good), 97)), good.replace(b"\n", b"\r\n")):
        fingerprints.write_bytes(data)
        assert bundlekit.dedup(fingerprints, against=rows).verdict == "fail"


@pytest.mark.parametrize(("old", "new"), [(b"fingerprint 1", b"fingerprint 2"), (b"fingerprints/1", b"fingerprints/2")])
def test_another_version_or_scheme_is_refused_by_name(fingerprints, corpus, old, new):
    body = fingerprints.read_bytes()[:-32].replace(old, new)
    fingerprints.write_bytes(body + blake3(body).digest())
    assert Outcome(bundlekit.dedup(fingerprints, against=corpus())).errors == {"provenance.unsupported-version"}


def test_a_whole_folder_is_mapped_back_too(bundle, tmp_path):
    (tmp_path / "corpus/lib").mkdir(parents=True)
    for number in range(3):
        bundle.write(f"src/{number}.txt", prose(number))
        (tmp_path / f"corpus/lib/{number}.txt").write_text(prose(number))
    bundlekit.fingerprint(bundle, tmp_path / "task.fp")
    (tmp_path / "result.json").write_text(bundlekit.dedup(tmp_path / "task.fp", against=tmp_path / "corpus").to_json())
    resolved = bundlekit.fingerprint(bundle, resolve=tmp_path / "result.json")
    assert [folder.path for folder in resolved.overlap.folders] == ["src"]
    assert "src" in Outcome(resolved).paths("dedup.overlap")


@pytest.mark.parametrize(
    ("command", "option"), [("verify", "with_parts"), ("verify", "fingerprint"), ("replay", "trust")]
)
def test_an_attestation_never_replaces_an_input(sold, key, tmp_path, command, option):
    (given := tmp_path / "given").write_bytes(key.public.read_bytes())
    options = {"trust": key.public, option: given if option == "fingerprint" else iter([given])}
    with pytest.raises(bundlekit.UsageError, match="would change"):
        getattr(bundlekit, command)(sold, attest=given, key=key.private, **options)
    assert given.read_bytes() == key.public.read_bytes()


def test_a_slip_on_the_command_line_costs_no_file(sold, scanned, key):
    for file, said in ((sold.packed().path, "no attestation"), (scanned(), "--attestation")):
        before = file.read_bytes()
        with pytest.raises(bundlekit.UsageError, match=said):
            sold.verify(attest=file, key=key.private)
        assert file.read_bytes() == before
