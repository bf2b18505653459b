"""Packs: bundles whose tasks are bundles too."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import (
    FOLDER,
    OTHER,
    Case,
    Tree,
    bundle_id,
    case,
    content_root,
    link,
    pack,
    sha256,
    sign,
    tar,
    tar_zst,
    verify,
)
from conformance.generator.areas._bundles import (
    INVALID,
    LIMIT,
    MALFORMED,
    MISMATCH,
    MODIFIED,
    TRUNCATED,
    UNEXPECTED,
    UNSAFE,
    UNTRUSTED,
    adding,
    check,
    entries_of,
    setting,
    signing,
    tar_of,
)
from conformance.generator.compression import zstd
from conformance.generator.sealing import ENVELOPE, LISTING, STATEMENT, line, manifest
from conformance.generator.tars import END, header, member, members

PROFILES = "envelope pack"
TASK_MISSING, TRUST = "pack.task-missing", "--trust keys/vendor.pub --integrity-only"
BROKEN = "pack.chain-broken"


def task(name: str, **fields: Any) -> Tree:
    return Tree({"manifest.json": manifest(name, **fields), "data": f"The data of {name}.\n"})


A, B, C = (sign(task(name)) for name in "abc")
PACK = sign(pack(A, B, C).plus({"tasks/index.txt": "a b c\n"})).shared("small-pack")
CUT = sign(PACK, statement=setting("predicate.volumes", [["a", "b"], ["c"]]))


def verdicts(**tasks: str) -> dict[str, Any]:
    return {"tasks": [{"name": name, "verdict": verdict} for name, verdict in tasks.items()]}


def _with_b(tree: Tree, whole: Tree = PACK) -> Tree:
    return whole.minus("tasks/b").plus(tree.under("tasks/b"))


ALL_PASS, B_FAILS = verdicts(a="pass", b="pass", c="pass"), verdicts(a="pass", b="fail", c="pass")


def layout_cases() -> Iterator[Case]:
    yield check("good", "PACK-1 PACK-7 PACK-8", "Three tasks, and a file in tasks/.", PACK, report=ALL_PASS)
    yield check("no-task", "PACK-1", "There is no task.", sign(pack()), "layout.missing", tolerated=TASK_MISSING)
    yield check("misnamed-task", "PACK-2", "A folder's name is not its task's id.", sign(_with_b(sign(task("z")))),
                INVALID, report=B_FAILS)  # fmt: skip
    yield check("pack-in-pack", "PACK-2", "A task is a pack.", sign(_with_b(sign(pack(A, name="b")))), INVALID,
                tolerated=UNEXPECTED)  # fmt: skip
    yield check("wrapped-task", "PACK-2", "A task lies one folder too deep.", _with_b(B.under("b")),
                "provenance.missing", report=B_FAILS)  # fmt: skip
    for name, about, tree in [
        ("link-between-tasks", "A task's link leads into another.", _with_b(sign(B.plus({"to": link("../a/data")})))),
        ("link-in-tasks", "A link lies directly in tasks/.", PACK.plus({"tasks/d": link("a")})),
        ("link-up-from-task", "The pack's link has .. after a name.", PACK.plus({"to": link("tasks/a/..")})),
    ]:
        yield check(name, "PACK-3", about, sign(tree), UNSAFE)


def manifest_cases() -> Iterator[Case]:
    rows: list[tuple[str, str, str, dict[str, Any], str]] = [
        ("blank-reason", "PACK-4", "An exclusion has a blank reason.", {"exclusions": [{"reason": " "}]}, INVALID),
        ("previous-no-id", "PACK-4", "previous is no bundle id.", {"previous": "last month"}, INVALID),
        ("split-of-absent", "PACK-5", "splits names no task of the pack.", {"splits": {"eval": ["z"]}}, TASK_MISSING),
        ("excluded-but-there", "PACK-5", "An excluded id is a task.", {"exclusions": {"a": "flaky"}}, INVALID),
    ]
    for name, rule, about, fields, errors in rows:
        yield verify(name, rule, about, sign(PACK.declaring(**fields)), errors, profiles="content")
    told = sign(PACK.declaring(exclusions=[{"reason": "flaky", "id": "y"}, {"reason": "easy"}]))
    counts = {"candidates": 5, "excluded": 2, "listed": 3, "accepted": 2, "rejected": 2, "incomplete": 0, "unread": 0}
    yield verify("summary", "PACK-22", "Two exclusions, a damaged task and an unlisted one.",
                 told.plus({"tasks/b/data": "x", **sign(task("d")).under("tasks/d")}), f"{MODIFIED} {UNEXPECTED}",
                 report={"pack": counts} | verdicts(a="pass", b="fail", c="pass", d="fail"),
                 profiles="content")  # fmt: skip


def listing_cases() -> Iterator[Case]:
    for name, about, more in [
        ("file-in-task", "The pack lists a file below a folder in tasks/.", line(B["data"], "tasks/d/data")),
        ("folder-in-tasks", "The pack lists an empty folder in tasks/.", line(FOLDER, "tasks/d")),
        ("task-elsewhere", "A b entry lies outside tasks/.", f"b 0 {content_root(A)} more/a\n".encode()),
    ]:
        yield check(name, "PACK-7", about, sign(PACK, listing=adding(more)), MALFORMED, tolerated=TASK_MISSING)
    yield check("counts-tasks", "PACK-8", "The statement counts the b lines too.",
                sign(PACK, statement=setting("predicate.files", 5)), MISMATCH)  # fmt: skip
    yield check("own-part", "PACK-8 WITH-7", "The pack's listing has a w line.",
                sign(PACK.declaring(withheld=["more"]), listing=adding(f"w 0 {sha256('')} more\n")), MISMATCH,
                profiles="withheld")  # fmt: skip


def verdict_cases() -> Iterator[Case]:
    yield check("pack-untrusted", "PACK-10", "Only the tasks' signer is trusted.", sign(PACK, [OTHER]),
                UNTRUSTED, report={"tasks": None})  # fmt: skip
    yield check("task-untrusted", "PACK-11", "A task has the listed id, and an untrusted signer.",
                _with_b(sign(B, [OTHER])), UNTRUSTED, report=B_FAILS)  # fmt: skip
    yield check("task-damaged", "PACK-11 PACK-14", "One task's file has changed.", PACK.plus({"tasks/b/data": "x"}),
                MODIFIED, at={MODIFIED: "tasks/b/data"}, report=B_FAILS)  # fmt: skip
    yield check("task-swapped", "PACK-12", "A task is another signed version of itself.",
                _with_b(sign(task("b", version="2"))), MODIFIED, report=B_FAILS)  # fmt: skip
    yield check("task-unlisted", "PACK-12", "A signed task was added.", PACK.plus(sign(task("d")).under("tasks/d")),
                UNEXPECTED, at={UNEXPECTED: "tasks/d"})  # fmt: skip
    yield check("task-absent", "PACK-12 PACK-14", "A task is absent.", PACK.minus("tasks/b"), TASK_MISSING,
                report=B_FAILS)  # fmt: skip
    larger = sign(_with_b(sign(B.plus(dict.fromkeys("12345", "x")))))
    yield check("limit-for-each", "PACK-13", "No task passes --max-entries, though the sum does.", larger,
                options="--max-entries 7")  # fmt: skip
    yield check("limit-for-one", "PACK-13", "One task passes --max-entries.", larger, LIMIT, options="--max-entries 6")
    cut = tar(PACK)[: len(members(PACK.minus("tasks/b", "tasks/c"))) + 700]
    yield check("cut-short", "PACK-14", "The archive ends inside the second task.", cut, TRUNCATED,
                without=TASK_MISSING,
                report={"tasks": {"$lacks": [{"name": "b", "verdict": "pass"}, {"name": "c"}]}})  # fmt: skip
    twin = sign(_with_b(sign(B.plus({"data": A["data"]}))))
    rest = twin.minus("tasks/b/data")
    shuffled = b"".join(member(f"pack/{path}", rest[path]) for path in sorted(rest, key=lambda path: path[::-1]))
    hard = header("pack/tasks/b/data", type=b"1", target=b"pack/tasks/a/data")
    yield check("any-order", "PACK-15", "The tasks' members are mixed, and a hard link joins two tasks.",
                zstd(shuffled + hard + END), report=ALL_PASS)  # fmt: skip


def _volumes(name: str, rules: str, about: str, trees: list[Tree], errors: str = "", **more: Any) -> Case:
    inputs = {f"part-{number}.tar.zst": tar_zst(tree) for number, tree in enumerate(trees, 1)}
    return case(name, rules, about, f"verify {' '.join(inputs)} {TRUST}", inputs, errors, **more)


def volume_cases() -> Iterator[Case]:
    first, second = CUT.minus("tasks/c"), CUT.minus("tasks/a", "tasks/b")
    yield _volumes("volumes", "PACK-16 PACK-18", "Both volumes, in reverse and under other names.", [second, first],
                   report=ALL_PASS)  # fmt: skip
    yield _volumes("one-volume", "PACK-19", "One volume of two.", [first], verdict="incomplete",
                   notes="pack.volume-missing", report=verdicts(a="pass", b="pass"))  # fmt: skip
    yield _volumes("volume-lacks-task", "PACK-19", "A volume lacks one of its tasks.", [first.minus("tasks/b")],
                   TASK_MISSING)  # fmt: skip
    yield _volumes("volume-lacks-own-file", "PACK-18", "The second volume lacks one of the pack's own files.",
                   [first, second.minus("tasks/index.txt")], "tree.file-missing")  # fmt: skip
    yield _volumes("task-twice", "PACK-18", "A task arrives damaged, and then whole.",
                   [first.plus({"tasks/b/data": "x"}), first, second], MODIFIED, report=B_FAILS)  # fmt: skip
    yield _volumes("task-twice-whole-first", "PACK-18", "A task arrives whole, and then damaged.",
                   [first, first.plus({"tasks/b/data": "x"}), second], MODIFIED, report=B_FAILS)  # fmt: skip
    yield check("cut-with-empty-volume", "PACK-17", "One of the volumes has no task.",
                sign(PACK, statement=setting("predicate.volumes", [["a", "b", "c"], []])), MISMATCH)  # fmt: skip
    for name, cut in {"omits": [["a", "b"]], "repeats": [["a", "b"], ["b", "c"]]}.items():
        bent = sign(PACK, statement=setting("predicate.volumes", cut))
        yield check(f"cut-{name}-task", "PACK-17", f"volumes {name} a task.", bent, MISMATCH)


def _delivery(name: str, **fields: Any) -> Tree:
    return sign(pack(A, name=name, **fields))


def chain_cases() -> Iterator[Case]:
    first = _delivery("first")
    second = _delivery("second", previous=bundle_id(first))
    third = _delivery("third", previous=bundle_id(second))
    rival = _delivery("rival", previous=bundle_id(first))
    mended = _delivery("mended", previous=bundle_id(first), supersedes=bundle_id(second))
    foreign = _delivery("foreign", previous=bundle_id(first), producer="Another")
    for name, rules, about, trees, errors in [
        ("chain", "PACK-23 PACK-24", "Three deliveries in one line.", [third, first, second], ""),
        ("chain-forks", "PACK-23", "Two deliveries follow the first.", [first, second, rival], BROKEN),
        ("chain-mended", "PACK-23", "One of those two supersedes the other.", [first, second, mended], ""),
        ("chain-foreign", "PACK-23", "A delivery follows another producer's.", [first, foreign], BROKEN),
        ("chain-gap", "PACK-24", "The second of three deliveries is not given.", [first, third], BROKEN),
    ]:
        yield _volumes(name, rules, about, trees, errors)
    yield _volumes("chain-tail", "PACK-24", "The first of three is not given.", [second, third],
                   notes="pack.chain-unchecked")  # fmt: skip


def writing_cases() -> Iterator[Case]:
    new = PACK.only(lambda path: path.rpartition("/")[2] not in ENVELOPE)
    listing = {f"bundle/{LISTING}": {"text": PACK.text(LISTING)}}
    yield signing("sign", "PACK-7 PACK-9", "A signer signs each task, and then the pack.", new, files=listing)
    yield signing("sign-again", "PACK-9", "A task that bears the signature is not rewritten.", PACK.plus({"more": "x"}),
                  environment={"SOURCE_DATE_EPOCH": "1800000000"},
                  files={"bundle/tasks": {"unchanged": True}})  # fmt: skip
    yield signing("sign-nothing", "PACK-9", "The last task has an error.", new.plus({"tasks/c/up": link("..")}), UNSAFE,
                  files={"bundle": {"unchanged": True}})  # fmt: skip
    narrowed = PACK.declaring(exclude=["/tasks/c", "data", "*.txt"])
    wanted = sign(narrowed.minus("tasks/c", "tasks/index.txt")).text(LISTING)
    yield signing("exclude", "PACK-6", "exclude matches a task, an own file and files in tasks.", narrowed,
                  warnings=INVALID, files={f"bundle/{LISTING}": {"text": wanted}})  # fmt: skip
    repos = {"a": "second", "b": "first", "c": "second"}
    mixed = sign(pack(*(task(name, source={"license": "MIT", "name": repo}) for name, repo in repos.items())))
    yield case("archive", "ARC-1 PACK-15", "Tasks are written in order of source.name.",
               "pack bundle -o out.tar.zst --no-lint", {"bundle": mixed},
               files={"out.tar.zst": tar_of(mixed)})  # fmt: skip
    cut = {f"bundle/{STATEMENT}": {"json": {"predicate": {"volumes": [["a"], ["b"], ["c"]]}}}}
    volumes = {f"out.vol-00{number}.tar.zst": {"sidecar": True} for number in (1, 2, 3)}
    yield case("cut", "PACK-16 PACK-17 PACK-20", "Each task is larger than a volume, and an old volume lies there.",
               "pack bundle -o out.tar.zst --key keys/vendor --no-lint --volume-size 100",
               {"bundle": PACK, "out.vol-004.tar.zst": "old"}, warnings="pack.volume-oversize pack.volume-stale",
               files=cut | volumes | listing | {"out.vol-004.tar.zst": {"unchanged": True}})  # fmt: skip


def unpacking_cases() -> Iterator[Case]:
    inputs = {"bundle.tar.zst": tar_zst(PACK.plus({"tasks/b/data": "x"}))}
    command = f"unpack bundle.tar.zst out {TRUST}"
    yield case("unpack-damaged", "PACK-21", "One task has changed, so nothing is written.", command, inputs, MODIFIED,
               files={"out": None})  # fmt: skip
    yield case("unpack-one", "PACK-21", "A sound task is taken from that pack.", f"{command} --task c", inputs,
               files={"out": entries_of(C)})  # fmt: skip
    yield case("unpack-two", "PACK-21", "Two sound tasks are taken from it.", f"{command} --task a --task c", inputs,
               files={"out/tasks/a": entries_of(A), "out/tasks/b": None, "out/tasks/c": entries_of(C)})  # fmt: skip
    yield case("unpack-eval", "PACK-21", "A task keeps its split.", f"unpack bundle out {TRUST} --task c",
               {"bundle": sign(pack(A, B, C).declaring(splits={"eval": ["c"]}))},
               files={"out/PROVENANCE.sig": {"json": {"bundlekitSplit": "eval"}}})  # fmt: skip
