"""What was released still holds, and each kind of break would be noticed."""

import copy
import inspect
from typing import Literal

import click
import msgspec
import pytest

import bundlekit
from bundlekit._cli import main, output
from bundlekit._findings.codes import CODES
from tools import surface
from tools.generate import SCHEMAS
from tools.promises import broken, extend, promised

FACTS = surface.surface(SCHEMAS)


def test_every_promise_is_kept():
    assert broken(promised(), FACTS) == [], "Programs rely on these. See Promises in CONTRIBUTING.md."


def test_every_addition_is_recorded():
    assert sorted(FACTS - promised()) == [], "If these are to be promised for ever, run `make generate`."


def test_what_is_optional_is_keyword_only_unless_the_command_takes_it_by_position():
    subjects = {
        trait: {fact.partition(":")[0] for fact in FACTS if trait in fact} for trait in ("at position", "defaults to")
    }
    assert set.intersection(*subjects.values()) == {
        "python explain(code)",
        "python fingerprint(output)",
        "python Bundle.files(folder)",
    }


def test_a_failed_verification_carries_its_report(bundle):
    with pytest.raises(bundlekit.VerificationError) as raised:
        bundlekit.open_bundle(bundle.path, trust=bundle.key.public)
    assert isinstance(raised.value.report, bundlekit.Report)


def test_generating_only_adds(tmp_path):
    snapshot = tmp_path / "promises.txt"
    snapshot.write_text("f: requires only a b\nf(a): accepts str\n")
    extend({"f: requires only a", "f(a): accepts str", "g: is new"}, snapshot)
    lines = {"f: requires only a b", "f: requires only a", "f(a): accepts str", "g: is new"}
    assert promised(snapshot) == lines
    for facts in (lines - {"g: is new"} | {"h: is newer"}, lines - {"f: requires only a"}):
        with pytest.raises(SystemExit, match="broken"):
            extend(facts, snapshot)
        assert promised(snapshot) == lines
    with pytest.raises(FileNotFoundError):
        extend(lines, tmp_path / "deleted.txt")


def test_a_promise_is_changed_only_on_request(tmp_path):
    snapshot = tmp_path / "promises.txt"
    snapshot.write_text("f(a): accepts str\nf(a): defaults to 1\n")
    extend(facts := {"f(a): accepts str", "f(a): defaults to 2"}, snapshot, breaking=True)
    assert promised(snapshot) == facts


def breaks(section, change):
    before = set(section())
    change()
    return broken(before, set(section()))


@pytest.mark.parametrize(
    ("name", "change", "is_break"),
    [
        ("strict", None, True),
        ("strict", {"name": "pedantic"}, True),
        ("strict", {"default": True}, True),
        ("strict", {"default": inspect.Parameter.empty}, True),
        ("html", {"annotation": str | None}, True),
        ("path", {"kind": inspect.Parameter.KEYWORD_ONLY}, True),
        ("path", {"kind": inspect.Parameter.POSITIONAL_ONLY}, True),
        ("new", {"default": inspect.Parameter.empty}, True),
        ("new", {"default": None}, False),
        ("strict", {"annotation": bool | None}, False),
        ("path", {"default": "."}, False),
    ],
)
def test_changed_parameter(monkeypatch, name, change, is_break):
    signature = inspect.signature(bundlekit.lint)
    parameters = dict(signature.parameters)
    old = parameters.get(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=int))
    parameters[name] = change and old.replace(**change)

    def lint(): ...

    lint.__signature__ = signature.replace(parameters=filter(None, parameters.values()))
    assert bool(breaks(surface.library_facts, lambda: monkeypatch.setattr(bundlekit, "lint", lint))) == is_break


def document(*fields):
    return msgspec.defstruct("Document", [("id", str | int), *fields])


@pytest.mark.parametrize(
    ("owner", "name", "value", "promise"),
    [
        (bundlekit, "__all__", bundlekit.__all__[:-1], "python verify: returns Report"),
        (bundlekit, "UsageError", type("UsageError", (Exception,), {}), "python UsageError: subclasses BundlekitError"),
        (bundlekit, "Document", document(), "python Document.text: is bytes | str"),
        (bundlekit, "Document", document(("text", str)), "python Document(text): accepts bytes"),
        (bundlekit, "Document", document(("url", str), ("text", str | bytes)), "python Document(text): at position 1"),
        (
            bundlekit,
            "Document",
            document(("text", str | bytes), ("url", str)),
            "python Document: requires only id text",
        ),
        (bundlekit.Bundle, "read", None, "python Bundle.read: returns bytes"),
        (bundlekit.Bundle, "read", bundlekit.Bundle.files, "python Bundle.read: returns bytes"),
        (bundlekit.Bundle, "tasks", None, "python Bundle.tasks: is list[str]"),
    ],
)
def test_changed_name_or_class(monkeypatch, owner, name, value, promise):
    assert promise in breaks(surface.library_facts, lambda: monkeypatch.setattr(owner, name, value))


@pytest.mark.parametrize(
    ("name", "change", "is_break"),
    [
        ("strict", {"opts": ["--pedantic"]}, True),
        ("strict", {"is_flag": False}, True),
        ("jobs", {"opts": ["--jobs"]}, True),
        ("jobs", {"type": click.IntRange(2)}, True),
        ("view", {"type": click.Choice(["all"])}, True),
        ("view", {"default": "agent"}, True),
        ("trust", {"envvar": None}, True),
        ("trust", {"multiple": False}, True),
        ("trust", {"required": True}, True),
        ("view", {"type": click.Choice(["all", "agent", "grader"])}, False),
        ("task", {"multiple": True}, False),
        ("dest", {"required": False}, False),
    ],
)
def test_changed_option(monkeypatch, name, change, is_break):
    command = main.cli.get_command(None, "unpack")
    parameters = {each.name: copy.copy(each) for each in command.params}
    vars(parameters[name]).update(change)
    found = breaks(surface.command_facts, lambda: monkeypatch.setattr(command, "params", list(parameters.values())))
    assert bool(found) == is_break


def test_changed_command_exit_code_or_finding_code(monkeypatch):
    assert breaks(
        surface.command_facts, lambda: monkeypatch.setattr(main, "COMMANDS", dict([*main.COMMANDS.items()][1:]))
    )
    assert breaks(surface.command_facts, lambda: monkeypatch.setitem(output.EXIT_CODES, "incomplete", 1))
    assert breaks(surface.code_facts, lambda: monkeypatch.delitem(CODES, "leak.tests"))
    for change in ({"severity": "error"}, {"incomplete": True}):
        with monkeypatch.context() as patch:
            before = set(surface.code_facts())
            patch.setitem(CODES, "tree.litter", msgspec.structs.replace(CODES["tree.litter"], **change))
            assert broken(before, set(surface.code_facts())) == ["code tree.litter: is warning"]


@pytest.mark.parametrize(
    "source",
    ['judged("old", [])', 'CHECKS = {\n"old": f,\n}', 'ContentCheck(\n"old", f)', 'environ.get("BUNDLEKIT_OLD")'],
)
def test_renamed_check_or_variable(tmp_path, source):
    (file := tmp_path / "a.py").write_text(source)
    renamed = source.replace("old", "new").replace("OLD", "NEW")
    assert breaks(lambda: surface.source_facts(tmp_path), lambda: file.write_text(renamed))


@pytest.mark.parametrize(
    ("old", "new", "breaks_readers", "breaks_writers"),
    [
        ([("a", int)], [("b", int)], True, True),
        ([("a", int)], [("a", str)], True, True),
        ([("a", list[int])], [("a", list[str])], True, True),
        ([("a", int)], [("a", int | None)], True, False),
        ([("a", int)], [("a", int, 0)], True, False),
        ([("a", int)], [("a", int), ("b", int)], False, True),
        ([("a", int)], [("a", int), ("b", int, 0)], False, False),
        ([("a", int, 0)], [("a", int, 1)], False, True),
        ([("kind", Literal["x", "y"])], [("kind", Literal["x"])], True, True),
        ([("kind", Literal["x"])], [("kind", Literal["x", "y"])], False, False),
        ([("verdict", Literal["x"])], [("verdict", Literal["x", "y"])], True, False),
    ],
)
def test_changed_json_key(old, new, breaks_readers, breaks_writers):
    old, new = (list[msgspec.defstruct("Part", fields, omit_defaults=True)] for fields in (old, new))
    for facts, is_break in ((surface.output_facts, breaks_readers), (surface.input_facts, breaks_writers)):
        assert bool(broken(set(facts("json", old)), set(facts("json", new)))) == is_break
