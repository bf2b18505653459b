"""Withheld parts: their listings, their delivery, and what a signer keeps out of the public files."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import (
    FOLDER,
    Case,
    Tree,
    bundle_id,
    case,
    contains,
    lacks,
    link,
    pack,
    parts,
    public,
    sha256,
    sign,
    tar_zst,
    tree_hash,
)
from conformance.generator.areas._bundles import (
    DUPLICATE,
    GOOD,
    INVALID,
    MALFORMED,
    MISMATCH,
    MISSING,
    MODIFIED,
    NEWER,
    UNEXPECTED,
    adding,
    check,
    entries_of,
    setting,
    signing,
    tar_of,
)
from conformance.generator.sealing import LISTING, PARTS, SIGNATURE, STATEMENT, part_path, salt
from conformance.generator.trees import swap

PROFILES = "envelope withheld"
ANSWER = "The answer is forty-two.\n"
OPEN = GOOD.plus({"exam/answer": ANSWER, "notes/old/hint": "Think of a number.\n"})
WHOLE = sign(OPEN.declaring(withheld=["exam", "notes/old"])).shared("with-parts")
PUBLIC = public(WHOLE)
ABSENT: dict[str, Any] = {"verdict": "incomplete", "notes": "tree.withheld"}


def _with(name: str, rules: str, about: str, given: list[Tree], errors: str = "", **more: Any) -> Case:
    beside = {f"part-{number}.tar.zst": tar_zst(tree, "example") for number, tree in enumerate(given, 1)}
    options = " ".join(f"--with {each}" for each in beside)
    return check(name, rules, about, tar_zst(PUBLIC), errors, options=options, beside=beside, **more)


def listing_cases() -> Iterator[Case]:
    same = {"bundle": {"id": bundle_id(WHOLE)}}
    yield check("whole", "WITH-2 WITH-3 WITH-4 WITH-5", "Both parts are in the folder.", WHOLE, report=same)
    yield check("absent", "ENV-10 ENV-35 WITH-12", "Neither part is there.", PUBLIC, report=same,
                at={"tree.withheld": "exam notes/old"}, **ABSENT)  # fmt: skip
    spelt = sign(WHOLE.declaring(withheld=["./exam/", "notes\\old"]), claims=WHOLE.json())
    yield check("names-as-typed", "WITH-1", "The manifest has ./exam/ and a backslash.", spelt)
    nested = OPEN.declaring(withheld=["notes/old", "notes"])
    yield signing(
        "part-in-part",
        "WITH-1",
        "One part lies inside another.",
        nested,
        files={"bundle/manifest.json": {"json": {"withheld": ["notes"]}}},
    )
    outside = OPEN.declaring(withheld=["../exam"])
    yield signing("part-outside", "WITH-1", "The folder to withhold is outside the bundle.", outside, INVALID)
    sized = sign(WHOLE, listing=swap("w 0 ", "w 1 "))
    yield check("part-with-size", "ENV-10", "A w entry has a size.", sized, MALFORMED)
    for name, about, bend, errors in [
        ("short-salt", "A salt has 31 bytes.", lambda text: text[:17] + text[19:], MALFORMED),
        ("no-lines", "A part lists nothing.", lambda text: text[: text.index(b"\n") + 1], MALFORMED),
        ("relative-path", "A part lists a path outside it.", swap(" exam/answer", " answer"), MALFORMED),
        ("w-line-in-part", "A part lists a part.", adding(f"w 0 {sha256('')} exam/more\n"), MALFORMED),
        ("version-2", "A part's listing is of a later version.", swap("part 1", "part 2"), NEWER),
    ]:
        bent = sign(OPEN.declaring(withheld=["exam"]), part=bend)
        yield check(name, "WITH-3", about, bent, errors, tolerated=UNEXPECTED)
    yield check("undeclared-part", "WITH-4", "A w line is not in the manifest.",
                sign(GOOD, listing=adding(f"w 0 {sha256('')} exam\n")), MISMATCH)  # fmt: skip
    yield check("declared-but-public", "WITH-4", "The manifest's part has no w line.",
                sign(WHOLE, claims=GOOD.json()), MISMATCH)  # fmt: skip
    yield check("counts-parts", "WITH-5", "The statement counts the withheld files.",
                sign(WHOLE, statement=setting("predicate.files", WHOLE.json(STATEMENT)["predicate"]["files"] + 2)),
                MISMATCH)  # fmt: skip
    repo = "env/environment/repo"
    inside = GOOD.plus({f"{repo}/a": "1", f"{repo}/hidden/b": "2"}).declaring(withheld=[f"{repo}/hidden"])
    yield check("repo-hash-covers-part", "WITH-5", "repo_tree_hash covers a withheld folder of the repo.",
                sign(inside, statement=setting("predicate.repo_tree_hash", tree_hash(inside.at(repo)))),
                MISMATCH)  # fmt: skip


def delivery_cases() -> Iterator[Case]:
    exam, notes = parts(WHOLE, "exam"), parts(WHOLE, "notes/old")
    yield _with("two-archives", "WITH-9", "The parts come in two archives, and one comes twice.", [exam, parts(WHOLE)])
    yield _with("one-of-two", "WITH-12", "One part of two is given.", [notes], at={"tree.withheld": "exam"}, **ABSENT)
    yield _with("two-copies-differ", "WITH-9", "A path arrives twice, with other bytes the first time.",
                [exam.plus({"exam/answer": "41\n"}), parts(WHOLE)], DUPLICATE, tolerated=MODIFIED)  # fmt: skip
    resalted = WHOLE.replaced(part_path("exam"), salt("exam").hex(), sha256("another salt"))
    yield check("other-salt", "WITH-10", "A part's listing is not the signed one.", resalted, MODIFIED,
                at={MODIFIED: "exam"}, tolerated=UNEXPECTED)  # fmt: skip
    for name, about, tree, code, path in [
        ("file-changed", "A withheld file has changed.", WHOLE.plus({"exam/answer": "41\n"}), MODIFIED, "exam/answer"),
        ("file-absent", "A part's listing came without its file.", WHOLE.minus("exam"), MISSING, "exam/answer"),
        ("file-added", "A part has an extra file.", WHOLE.plus({"exam/more": "x"}), UNEXPECTED, "exam/more"),
        ("no-listing", "A file came without its listing.", WHOLE.minus(part_path("exam")), UNEXPECTED, "exam/answer"),
    ]:
        yield check(name, "WITH-11", about, tree, code, at={code: path})
    yield case("archives", "WITH-8", "The public archive holds no part.",
               "verify out.tar.zst --with out.withheld.tar.zst --trust keys/vendor.pub --integrity-only",
               {"bundle": WHOLE}, before=["pack bundle -o out.tar.zst"],
               files={"out.tar.zst": tar_of(PUBLIC)})  # fmt: skip
    yield case("unpack", "WITH-9", "Unpacking both archives gives the whole bundle.",
               "unpack public.tar.zst out --with parts.tar.zst --trust keys/vendor.pub --integrity-only",
               {"public.tar.zst": tar_zst(PUBLIC), "parts.tar.zst": tar_zst(parts(WHOLE), "example")},
               files={"out": entries_of(WHOLE)})  # fmt: skip


def signing_cases() -> Iterator[Case]:
    listing = f"bundle/{LISTING}"
    yield signing("sign", "WITH-2 WITH-21", "Nothing public names a withheld file or has its digest.", OPEN,
                  options="--withhold exam",
                  files={listing: {"text": lacks("answer", sha256(ANSWER))},
                         f"bundle/{part_path('exam')}": {"text": contains(sha256(ANSWER))}})  # fmt: skip
    for name, tree in [("absent", OPEN.minus("exam")), ("empty", OPEN.minus("exam").plus({"exam": FOLDER}))]:
        yield signing(f"sign-{name}-part", "WITH-1", f"The folder to withhold is {name}.",
                      tree.declaring(withheld=["exam"]), "layout.missing")  # fmt: skip
    same = {listing: {"text": WHOLE.text(LISTING)}}
    yield signing("keeps-salt", "WITH-6", "Signing again gives the same id.", WHOLE.minus(SIGNATURE, STATEMENT),
                  files=same)  # fmt: skip
    yield signing("keeps-line", "WITH-6", "A signer has only the public files.", PUBLIC, files=same, **ABSENT)
    yield signing("publishes", "WITH-6", "A folder is no longer withheld.", WHOLE.declaring(withheld=["notes/old"]),
                  files={f"bundle/{part_path('exam')}": None})  # fmt: skip
    for name, about, copy in [
        ("copy", "is identical to", OPEN["exam/answer"]),
        ("link", "is a link to", link("exam/answer")),
    ]:
        yield signing(f"gives-away-{name}", "WITH-25", f"A public file {about} a withheld one.",
                      WHOLE.plus({"shown": copy}), "leak.withheld")  # fmt: skip
    two = pack(sign(OPEN.declaring(id="a")), sign(GOOD.declaring(id="b")), withheld=["exam"])
    yield signing("sign-pack", "WITH-7", "A pack's name applies to the tasks that have the folder.", two,
                  options="--no-lint", profiles="pack",
                  files={"bundle/tasks/a/manifest.json": {"json": {"withheld": ["exam"]}},
                         "bundle/tasks/b": {"unchanged": True}, f"bundle/{PARTS}": None})  # fmt: skip
    yield signing("sign-pack-no-fit", "WITH-7", "A pack's name fits no task.", two.declaring(withheld=["exma"]),
                  verdict="usage", options="--no-lint", profiles="pack",
                  files={"bundle": {"unchanged": True}})  # fmt: skip
