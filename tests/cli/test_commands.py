import json
import os
import shutil

import jsonschema
import msgspec
import pytest

import bundlekit
from bundlekit._cli.main import COMMANDS

REPORT = jsonschema.Draft202012Validator(msgspec.json.schema(bundlekit.Report))


def test_the_whole_story_in_json(cli, bundle, other_key):
    story = [
        (0, "keygen k --no-passphrase"),
        (0, "hash example"),
        (1, "verify example --trust k.pub"),
        (0, "sign example --key k"),
        (0, "pack example -o x.tar.zst"),
        (0, "verify x.tar.zst example --trust k.pem"),
        (3, "verify x.tar.zst"),
        (3, "verify x.tar.zst --integrity-only"),
        (1, "verify k.pub --trust k.pub"),
        (1, "verify x.tar.zst --trust k.pub --max-file-size 10"),
        (3, "unpack x.tar.zst out"),
        (0, "unpack x.tar.zst out --trust k.pub"),
        (0, "explain"),
        (0, "explain tree.file-modified"),
    ]
    for expected, line in story:
        code, output, errors = cli(*line.split(), "--json")
        REPORT.validate(report := json.loads(output))
        verdict = {0: "pass", 1: "fail", 3: "incomplete"}[expected]
        assert (code, errors, report["command"], report["verdict"]) == (expected, "", line.split()[0], verdict), line


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("verify absent", "no such file"),
        ("verify example --trust absent", "no such trust file"),
        ("verify example --max-file-size lots", "not a size"),
        ("verify example --\x1b[2J", "No such option"),
        ("sign example", "--key"),
        ("hash example/README.md", "not a folder"),
        ("keygen k", "--no-passphrase"),
        ("explain tree.file-modifed", "Did you mean tree.file-modified"),
        ("frobnicate", "No such command"),
    ],
)
def test_wrong_usage(cli, bundle, line, said):
    code, output, errors = cli(*line.split(), "--json")
    assert (code, output) == (2, "") and said in errors and "\x1b" not in errors


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    code, output, _ = cli(command, "--help")
    assert code == 0 and all(part in output for part in ("Example", "--json", "--quiet"))


def test_quiet_speaks_only_of_trouble(cli, bundle, key):
    assert cli("verify", bundle.sealed(), "--trust", key.public, "--quiet") == (0, "", "")
    code, output, errors = cli("verify", bundle.remove("run"), "--trust", key.public, "--quiet")
    assert (code, output) == (1, "") and "tree.file-missing" in errors


def test_variables_stand_in_for_options_and_the_prompt(cli, bundle, other_key, monkeypatch):
    monkeypatch.setenv("BUNDLEKIT_KEY", "k")
    monkeypatch.setenv("BUNDLEKIT_TRUST", f"{other_key.public}{os.pathsep}k.pub")
    monkeypatch.setenv("BUNDLEKIT_PASSPHRASE", "sésame " * 20)
    assert [cli(*line.split())[0] for line in ("keygen k", "sign example", "verify example")] == [0, 0, 0]
    for passphrase, said in (("guess", "wrong passphrase"), ("", "needs a passphrase")):
        monkeypatch.setenv("BUNDLEKIT_PASSPHRASE", passphrase)
        code, _, errors = cli("sign", "example")
        assert code == 4 and said in errors


def test_paths_that_are_not_utf8(cli, bundle, key, tmp_path):
    (tmp_path / "folder\udcff").mkdir()
    (tmp_path / "file\udcff").write_text("no archive")
    (tmp_path / "key\udcff").write_text(" ".join(key.public.read_text().split()[:2]))
    shutil.copytree(bundle.sealed(), tmp_path / "signed\udcff", symlinks=True)
    bundle.write("name\udcff", "x")
    for expected, line in [
        (0, "hash folder\udcff"),
        (1, "hash example"),
        (1, "verify folder\udcff file\udcff example"),
        (0, "verify signed\udcff --trust key\udcff"),
        (0, "unpack signed\udcff out\udcff --trust key\udcff"),
        (0, "keygen new\udcff --no-passphrase"),
        (1, "sign example --key new\udcff"),
    ]:
        code, output, _ = cli(*line.split(), "--json")
        assert code == expected and "\\\\xff" in output and json.loads(output)


@pytest.mark.parametrize("debug", ["", "1"])
def test_a_bug_is_not_a_failed_bundle(cli, monkeypatch, debug):
    monkeypatch.setenv("BUNDLEKIT_DEBUG", debug)
    monkeypatch.setattr(bundlekit, "explain", lambda code: 1 / 0)
    code, _, errors = cli("explain")
    assert (code, "Traceback" in errors) == (4, bool(debug))
