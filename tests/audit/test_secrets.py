import base64
import gzip
import json
import random
import re
import string

import pytest
import zstandard
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from bundlekit._util.secrets import secrets_in
from tests.support.tasks import REPO


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def pem(key, form):
    return key.private_bytes(ser.Encoding.PEM, form, ser.NoEncryption()).decode()


TOKEN = "ghp_" + noise(36)
TOKENS = [
    TOKEN,
    "AKIA" + noise(16, string.ascii_uppercase + "234567"),
    f'aws_secret_access_key = "{noise(40)}"',
    "github_pat_" + noise(82),
    "glpat-" + noise(20),
    "xoxb-1234567890-1234567890-" + noise(24),
    "sk_live_" + noise(25),
    "sk-ant-api03-" + noise(95),
    "sk-proj-" + noise(120),
    "AIza" + noise(35),
    "hf_" + noise(34, string.ascii_letters),
    "npm_" + noise(36)[::-1],
]
KEYS = {
    "rsa": pem(rsa.generate_private_key(65537, 2048), ser.PrivateFormat.TraditionalOpenSSL),
    "ec": pem(ec.generate_private_key(ec.SECP256R1()), ser.PrivateFormat.PKCS8),
    "ed25519": pem(ed25519.Ed25519PrivateKey.generate(), ser.PrivateFormat.PKCS8),
    "openssh": pem(ed25519.Ed25519PrivateKey.generate(), ser.PrivateFormat.OpenSSH),
}


def ids(text):
    return {secret.id for secret in secrets_in(text if isinstance(text, bytes) else text.encode())}


def test_every_form_is_found_and_none_is_shown(task):
    texts = [*TOKENS, *(KEYS[name] for name in ("rsa", "ec")), base64.b64encode(KEYS["openssh"].encode()).decode()]
    for number, text in enumerate(texts):
        task.write(f"logs/{number}", json.dumps(f"$ env\n{text}\n"))
    outcome = task.sealed().verify()
    assert outcome.errors == {"secret.found"}
    assert outcome.paths("secret.found") == {f"logs/{number}" for number in range(len(texts))}
    assert not any(text[-60:][:16] in repr(outcome.report) for text in [*texts[3:], TOKEN[4:]])


@pytest.mark.parametrize("name", KEYS)
def test_key_has_one_id_however_it_is_written(name):
    key = KEYS[name]
    lines = key.splitlines(True)
    forms = [
        key.replace("\n", "\r\n"),
        json.dumps(json.dumps(key)),
        json.dumps(key).replace("/", "\\/"),
        "".join(f"+{line}" for line in lines),
        "".join(f"{number:6}\t{line}" for number, line in enumerate(lines)),
        " +\n".join(map(json.dumps, lines)),
        *(base64.encodebytes(b"x" * shift + key.encode()) for shift in range(45, 60)),
    ]
    assert len(ids(key)) == 1
    assert all(ids(form) == ids(key) for form in forms)


@pytest.mark.parametrize(
    "text",
    [
        "AKIA" + "IOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        "ghp_" + string.ascii_lowercase + string.digits,
        "sk-ant-api03-" + "your-key-goes-here-" * 3,
        "disk-" + noise(48),
        'if line == "-----BEGIN RSA PRIVATE KEY-----":',
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
        "".join(KEYS["rsa"].splitlines(True)[:2]) + "...\n-----END RSA PRIVATE KEY-----",
        "".join(KEYS["rsa"].splitlines(True)[:2]) + string.ascii_letters * 9 + "\n-----END RSA PRIVATE KEY-----",
        "".join(KEYS["rsa"].splitlines(True)[:2]) + f"{noise(64)}\n" * 20 + "-----END RSA PRIVATE KEY-----",
        "sk_live_" + "51Tz" + "".join(f"{letter}{n}" for n, letter in enumerate("kLmNoPqRsTuV")),
    ],
    ids=range(11),
)
def test_examples_and_placeholders_are_no_secrets(text):
    assert ids(text) == set()


@pytest.mark.parametrize(
    "content",
    [gzip.compress(TOKEN.encode()), TOKEN.encode("utf-16"), b"\n" * ((1 << 20) - 9) + TOKEN.encode() + bytes(1 << 20)],
    ids=["gzip", "UTF-16", "across windows"],
)
def test_token_is_found_in_any_file(task, content):
    assert task.write("logs/x", content).sealed().verify().errors == {"secret.found"}


@pytest.mark.parametrize(
    ("start", "place"),
    [(b"text\n" * 500_000, " on line 500,001,"), (b"\0\1\n" * 500_000, "token,")],
    ids=["text", "binary"],
)
def test_a_line_is_named_only_in_text(task, start, place):
    findings = task.write("logs/x", start + TOKEN.encode()).sealed().verify().report.findings
    [message] = (each.message for each in findings if each.code == "secret.found")
    assert place in message


def test_token_in_parquet_alone_is_found(task):
    task.traces("logs", [{"chat": [{"text": "word " * 99 + TOKEN}, {"text": "next"}]}]).remove("logs/traces.jsonl")
    assert task.sealed().verify().paths("secret.found") == {"logs/traces.parquet"}


def test_token_in_a_name_is_not_shown(task):
    outcome = task.write(f"logs/{TOKEN}", TOKEN).sealed().verify()
    assert outcome.errors == {"secret.found"}
    assert TOKEN not in repr(outcome.report)


def test_acknowledged_dummy_is_a_note_and_excuses_no_other(task):
    said = task.write(f"{REPO}/README.md", f"\n{TOKEN}").sealed().verify().said("secret.found")
    assert "line 2" in said
    task.declare(dummy_secrets=[{"id": re.search(r"id (\w{16})", said)[1], "reason": "made for a test"}])
    outcome = task.sealed().verify()
    assert outcome.errors == set()
    assert "made for a test" in outcome.said("secret.acknowledged")
    assert "1 secret declared dummy" in repr(outcome.report)
    assert task.write(f"{REPO}/README.md", f"{TOKEN} {TOKENS[1]}").sealed().verify().errors == {"secret.found"}


def test_damaged_archive_is_reported(task):
    outcome = task.write("logs/x", gzip.compress(noise(999).encode())[:-20]).sealed().verify()
    assert outcome.paths("secret.unscanned") == {"logs/x"}


def test_dummy_that_matches_nothing_is_a_note(task):
    outcome = task.declare(dummy_secrets=[{"id": "0" * 16, "reason": "gone"}]).sealed().verify()
    assert (outcome.errors, outcome.paths("secret.acknowledged")) == (set(), {"manifest.json"})


def test_token_is_found_after_a_skippable_zstd_frame(task):
    frame = zstandard.compress(f"{TOKEN}\n".encode() + b"etaoin shrdlu " * 999 + noise(999).encode())
    assert TOKEN.encode() not in frame
    content = b"P*M\x18\4\0\0\0" + len(frame).to_bytes(4, "little") + frame
    assert task.write("logs/x", content).sealed().verify().errors == {"secret.found"}


@pytest.mark.parametrize(
    "text",
    [
        "DAYTONA_API_KEY=dtn_" + noise(64, "0123456789abcdef"),
        f"curl -H 'x-api-key: {noise(32)}'",
        json.dumps({"X-Api-Key": noise(40, "0123456789abcdef")}),
        json.dumps({"name": "x-goog-api-key", "value": noise(30)}),
        f"[(b'api-key', b'{noise(32)}')]",
        f"Authorization: Bearer {noise(20)}.{noise(60)}",
        "PRIVATE-TOKEN: 7c9e6679-7425-40de-944b-e07fc1f90ae7",
        f"x-api-key: {TOKEN}",
    ],
    ids=range(8),
)
def test_credential_in_a_trajectory_is_found_once(task, text):
    assert len(ids(text)) == 1 and ids(json.dumps(text)) == ids(text)
    assert task.write("trajectories/gold/agent.log", json.dumps(text)).lint().errors == {"secret.found"}


@pytest.mark.parametrize(
    "value",
    [
        "$ANTHROPIC_API_KEY",
        "${{ secrets.PRODUCTION_KEY_2 }}",
        "process.env.ANTHROPIC_API_KEY",
        "settings.openai_api_key_v2",
        "anthropicApiKeyFromConfig",
        "<your key goes here>",
        "YOUR_API_KEY_GOES_HERE",
        "test-key-1234567890",
        "***REDACTED***",
        "dtn_" + "x" * 64,
    ],
)
def test_placeholder_or_variable_in_a_header_is_none(value):
    assert ids(f'x-api-key: {value}\n"Authorization": "Bearer {value}"') == set()


def test_header_that_the_repo_holds_is_a_warning(task):
    header = f"x-api-key: {noise(32)}"
    findings = task.write(f"{REPO}/api.md", header).write("trajectories/gold/agent.log", header).lint().report.findings
    assert [each.severity for each in findings if each.code == "secret.found"] == ["warning"]
