"""What is looked for in each kind of file. A sketch is seen through the fingerprint file that holds it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from conformance.generator import Case, Tree, case, link, tar, zipped
from conformance.generator.compression import gzip
from conformance.generator.prose import code, prose
from conformance.generator.sample_sources import DISCLAIMER, STOCK, diff
from conformance.generator.sample_task import GOLD, PATCH, REPO, cast, prompt, turn
from conformance.generator.sealing import manifest
from conformance.generator.sketches import Probe, plain, prints, probe, sketch, written
from conformance.generator.trees import Content, raw

PROFILES = "fingerprint sketch"
ONE, TWO, THREE = prose("one"), prose("two"), prose("three")
TRAJECTORY = f"{GOLD}/trajectory.json"


def _sketched(
    name: str,
    rules: str,
    about: str,
    files: Mapping[str, Content],
    probes: Mapping[str, Sequence[Probe]] | None = None,
    **options: Any,
) -> Case:
    tree, verdict = Tree(files), "incomplete" if "unscanned" in options else "pass"
    command = "fingerprint bundle -o out" + " --no-renamed" * ("renamed" not in options)
    expected = written(sketch(tree, probes, **options))
    return case(name, rules, about, command, {"bundle": tree}, verdict=verdict, files=expected)


def _task(files: Mapping[str, Content], **fields: Any) -> dict[str, Content]:
    declared = manifest("sample", "predev-task/1", title="A task of made-up words", **fields)
    return {"manifest.json": declared, f"{REPO}/a.txt": ONE, **files}


def file_cases() -> Iterator[Case]:
    files: dict[str, Content] = {"a.txt": ONE, "b/.git/config": TWO, "b/link": link("../a.txt"), "c.txt": THREE}
    yield _sketched("entries", "SK-2 FPF-3", "Links and git's files have lines but no probes.", files)
    files = {"few": prose("few", 14), "many": ONE}
    yield _sketched("few-fingerprints", "SK-3 FPF-4", "A small file's shingles are not exported.", files)
    files = {"a.py": code("shape", "names")}
    yield _sketched("blind", "SK-3 FPF-4", "Blind fingerprints follow the others.", files, renamed=True)
    files = {"binary": bytes(range(9)) + raw(prose("binary", 110)), "stray-zero": "\0" + prose("stray", 110)}
    yield _sketched("binary", "SK-5 FP-16", "A binary file has digests only. One zero does not make it so.", files)
    files = {"empty": "", "long-word": "z" * 512, "padded": " " * 600 + prose("a", 12), "thirteen": prose("b", 13)}
    yield _sketched("tiny", "SK-9", "Files on each side of the bounds.", files | {"zeros": bytes(511)})
    files = {"a/b/one": ONE, "a/b/tiny": "1\n", "a/c/two": TWO, "a/c/three": THREE, "a/c/.git/HEAD": "x\n", "z": "2\n"}
    yield _sketched("folders", "SK-24", "A folder needs two files that are not tiny.", files)


def archive_cases() -> Iterator[Case]:
    inner = gzip(raw(TWO))
    members = Tree({".git/config": THREE, "a.txt": ONE, "b.txt.gz": inner, "empty": ""})
    archive = zipped(members, "top")
    probes = {"data": [plain(archive), plain(ONE), plain(inner), plain(TWO)]}
    yield _sketched("zip", "SK-7", "Members have the archive's entry.", {"data": archive}, probes)
    closed = b"7z\xbc\xaf\x27\x1c\0\4" + bytes(600)
    yield _sketched("seven-zip", "SK-8", "A 7-Zip archive is unscanned.", {"data": closed}, unscanned=["data"])
    cut = tar(Tree({"a.txt": ONE, "b.txt": TWO}), "top")[:1600]
    about = "What was read before the damage is kept."
    yield _sketched("cut-tar", "SK-8", about, {"data": cut}, {"data": [plain(cut), plain(ONE)]}, unscanned=["data"])


def stock_cases() -> Iterator[Case]:
    first, notice = f"// {prose('first', 9)}\n", f"// Copyright {prose('owner', 10)}// {prose('more', 10)}\n"
    text = first + notice + ONE
    about = "A notice is cut out, and the nine words before it give nothing."
    yield _sketched("notice", "SK-10 SK-4", about, {"a.js": text}, {"a.js": [probe(text, prints(ONE))]})
    for reason, phrase in {"licence": "All rights reserved", "scaffolding": "DO NOT EDIT"}.items():
        text = f"/* {phrase}. {ONE} */\nbaba = 1\n"
        probes = {"a.c": [probe(text, prints(text), reason)]}
        yield _sketched(f"only-{reason}", "SK-10", "A file is little but its notice.", {"a.c": text}, probes)

    text = prose("own", 150) + STOCK
    probes = {"a.txt": [probe(text, prints(text, less=[STOCK]))]}
    yield _sketched("some-stock", "SK-11 SK-1", "Stock fingerprints are left out.", {"a.txt": text}, probes)
    probes = {"a.py": [probe(STOCK, prints(STOCK), "licence")]}
    about = "A licence is known by its text, not its name."
    yield _sketched("licence", "SK-11 SK-12", about, {"a.py": STOCK, "LICENSE": ONE}, probes)
    passage = prose("passage", 44)
    text = STOCK + prose("name", 12) + DISCLAIMER + passage
    own = prints(text) - prints(text, less=[passage])
    about = "In a licence, a long passage is looked for, and a name filled in is not."
    yield _sketched("passage", "SK-12", about, {"a.txt": text}, {"a.txt": [probe(text, own)]})


def role_cases() -> Iterator[Case]:
    paths = (
        "README.md",
        "env/instruction.md",
        "env/solution/a",
        "env/steps/one/tests/a",
        "env/tests/a",
        "trajectories/a",
    )
    files = {path: prose(path, 45) for path in paths}
    yield _sketched("roles", "SK-6", "Each part of a task has its role.", _task(files))
    yield _sketched("no-task", "SK-6", "Outside a task every file is of the repo.", files)
    log = f"{TWO}REWARD: 1.0\n"
    probes = {"qa-evidence/log": [probe(log, apart="scaffolding")]}
    yield _sketched("records", "SK-13", "A log has digests only.", _task({"qa-evidence/log": log}), probes)

    patch = diff("lib/b.txt", TWO, None)
    files = {f"{REPO}/lib/a.txt": THREE, f"{REPO}/lib/b.txt": TWO, PATCH: patch}
    probes = {f"{REPO}/lib/a.txt": [plain(THREE)._replace(apart="third-party")], PATCH: [probe(patch)]}
    about = "A declared file is exempt, unless the solution names it."
    yield _sketched("third-party", "SK-14", about, _task(files, third_party=["lib/"]), probes)

    tests, readme = ONE + TWO, TWO + THREE
    files = {"README.md": readme, "env/tests/copy": ONE, "env/tests/quoting": tests}
    probes = {
        "README.md": [probe(readme, prints(readme, less=[tests]))],
        "env/tests/copy": [probe(None, apart="tiny")],
        "env/tests/quoting": [probe(tests, prints(tests, less=[ONE]))],
    }
    yield _sketched("quotes", "SK-15", "Tests lose the repo's text, and a README the tests'.", _task(files), probes)
    about = "An instruction that is mostly the repo's text keeps it."
    yield _sketched("quoting-instruction", "SK-16", about, _task({"env/instruction.md": ONE + prose("ask", 10)}))


def _found(name: str, rules: str, about: str, files: Mapping[str, Content], text: str, path: str | None) -> Case:
    """For what a fingerprint file does not show."""
    inputs = {"bundle": Tree(_task(files)), "corpus": Tree({"a.txt": text})}
    report = {"matches": [{"path": path}] if path else []}
    command, errors = "dedup bundle --against corpus", "dedup.overlap" * bool(path)
    return case(name, rules, about, command, inputs, errors, report=report, profiles="dedup")


def patch_cases() -> Iterator[Case]:
    added, lines = prose("added", 100), ONE.splitlines(keepends=True)
    patch, old, new = diff("a.txt", ONE, ONE + added), "".join(lines[-3:]), ONE + added
    probes = [probe(patch, prints(old + added, less=[ONE])), probe(new, prints(new, less=[ONE]))]
    about = "A patch and the file that it gives have probes. Its other forms would find the same."
    yield _sketched("patch", "SK-19 SK-17", about, _task({PATCH: patch}), {PATCH: probes})
    saved = "\ufeff" + patch.replace("\n", "\r\n")
    probes = [probes[0]._replace(content=raw(saved)), probes[1]]
    yield _sketched(
        "patch-with-crlf", "SK-18", "A BOM and CRLF change only its digests.", _task({PATCH: saved}), {PATCH: probes}
    )
    script = f"{TWO}git apply <<END\n{patch}END\n"
    files = {"env/solution/solve.sh": script}
    yield _found(
        "patch-in-script", "SK-18 SK-19", "A script's patch is found by its added lines.", files, added, *files
    )

    before = prose("line", 10) + prose("changed", 10) + prose("last", 10)
    after = before.replace(before.split()[15], "otherword")
    files = {PATCH: diff("b.txt", before, after)}
    yield _found("one-word-patch", "SK-20", "A corpus has the text after a change of one word.", files, after, PATCH)
    yield _found("one-word-original", "SK-20", "A corpus has only the text before that change.", files, before, None)


def trajectory_cases() -> Iterator[Case]:
    asked, printed = prose("asked"), prose("printed")
    steps = [prompt(asked), turn(asked + TWO, THREE, printed)]
    spoken = prints(asked + TWO, less=[asked])
    text = json.dumps({"notes": "Scripted.", "steps": steps})
    probes = {TRAJECTORY: [probe(text, spoken | prints(THREE)), probe(None, spoken)]}
    about = "A trajectory has a probe of all that the agent wrote, and one of its messages."
    yield _sketched("trajectory", "SK-21 SK-17", about, _task({TRAJECTORY: text}), probes)

    own = prose("screen")
    recording = cast(printed, *(f"\x1b[1m{line}\x1b[0m" for line in own.splitlines(keepends=True)))
    probes[f"{GOLD}/recording.cast"] = [probe(recording, prints(printed + own, less=[printed]))]
    files = {TRAJECTORY: text, f"{GOLD}/recording.cast": recording}
    yield _sketched("recording", "SK-22", "A recording loses its colours and what tools printed.", _task(files), probes)

    about = "A trajectory that is cut short is plain text."
    yield _sketched("broken-trajectory", "SK-23", about, _task({TRAJECTORY: text[:-20]}))
    table = f"{GOLD}/traces.parquet"
    files = {table: "PAR1" + "\0" * 600}
    yield _sketched(
        "broken-table", "SK-23", "A table that cannot be read is unscanned.", _task(files), unscanned=[table]
    )
