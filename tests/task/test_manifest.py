import json

import pytest

from tests.support import MANIFEST


@pytest.mark.parametrize("field", MANIFEST)
def test_required_fields(bundle, field):
    rest = {name: value for name, value in MANIFEST.items() if name != field}
    assert f"`{field}`" in bundle.write("manifest.json", json.dumps(rest)).sign(lint=False).said("layout.invalid")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"id": "../up"}, "letters, digits"),
        ({"id": "name\n"}, "letters, digits"),
        ({"version": 1.0}, "put it in quotes"),
        ({"producer": " "}, "not blank"),
        ({"source": {"license": "ask us"}}, "SPDX"),
        ({"supersedes": "1.0"}, "bundle id"),
        ({"exclude": ".venv"}, "`exclude`"),
    ],
    ids=str,
)
def test_a_bad_value_is_explained(bundle, fields, said):
    assert said in bundle.declare(**fields).sign().said("layout.invalid")
    assert not (bundle / "PROVENANCE.sig").exists()


@pytest.mark.parametrize("fields", [{"format": "files/2"}], ids=str)
def test_what_this_version_cannot_honour_is_not_signed(bundle, fields):
    assert bundle.declare(**fields).sign(lint=False).errors == {"provenance.unsupported-version"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_as_windows_saves_it_is_signed_as_it_is(bundle, encoding):
    saved = json.dumps({**MANIFEST, "ours": [1]}, indent=1).replace("\n", "\r\n").encode(encoding)
    assert bundle.write("manifest.json", saved).packed().unpacked().read("manifest.json") == saved


def test_a_duplicate_key_fails_even_when_signed(bundle, forger):
    bundle.write("manifest.json", '{"producer": "Other", ' + json.dumps(MANIFEST)[1:])
    assert "twice" in forger.sign().verify(integrity_only=True).said("layout.invalid")


def test_a_task_that_declares_plain_files_is_pointed_out(bundle):
    bundle.write("task.toml", "").sealed()
    assert bundle.verify().warnings == {"layout.looks-like-task"}
    assert (bundle.verify().verdict, bundle.verify(strict=True).verdict) == ("pass", "fail")


@pytest.mark.parametrize(("text", "said"), [("", "empty"), ('{"id": "a",}', "trailing commas"), ("```json", "```json")])
def test_a_manifest_that_is_not_json_names_the_cause(bundle, text, said):
    assert said in bundle.write("manifest.json", text).sign().said("layout.invalid")
