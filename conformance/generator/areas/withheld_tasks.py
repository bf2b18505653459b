"""A task with withheld parts: what is still checked, and the salted run.json."""

from collections.abc import Iterator
from typing import Any

from blake3 import blake3

from conformance.generator import Case, Tree, case, contains, has, lacks, pack, parts, public, sign, verify
from conformance.generator.areas._bundles import as_tree, signing
from conformance.generator.sample_task import GATES, LOG, PATCH, REPO, sample_task
from conformance.generator.sealing import salt
from conformance.generator.trees import within

PROFILES = "envelope withheld task"
TESTS, SOLUTION, ORACLE = "env/tests", "env/solution", "qa-evidence/oracle"
RECORD, GRADER = f"{ORACLE}/run.json", f"{TESTS}/run.sh"
ABSENT: dict[str, Any] = {"verdict": "incomplete", "notes": "tree.withheld"}
TASK = sample_task()


def salted(text: str, *folders: str) -> str:
    salts = [salt(folder) for folder in sorted(folders)]
    labels = (blake3(each, derive_key_context="bundlekit.run/1 label").hexdigest()[:16] for each in salts)
    key = blake3(b"".join(salts), derive_key_context="bundlekit.run/1 key").digest()
    return f"salted:{'+'.join(labels)}:{blake3(text.encode(), key=key).hexdigest()}"


def withholding(tree: Tree, *folders: str) -> Tree:
    """Signed, with these folders of env/ withheld and WITH-16 to WITH-18 applied to each gate."""

    def conceal(record: dict[str, Any]) -> None:
        inputs = {}
        for path, digest in record["inputs"].items():
            touched = [each for each in folders if within(path, each) or within(each, path)]
            holder = next((each for each in folders if path.startswith(f"{each}/")), None)
            name = f"{holder}/{salted(path, holder)}" if holder else path
            inputs[name] = salted(f"{digest} {path}", *touched) if touched else digest
        record["inputs"] = inputs
        for repeat in record["repeats"]:
            repeat |= {"start": salted(repeat["start"], *folders)} if "start" in repeat else {}

    for gate in GATES:
        tree = tree.edited(f"qa-evidence/{gate}/run.json", conceal)
    return sign(tree.declaring(withheld=list(folders)))


def _detailed(record: dict[str, Any]) -> None:
    record["inputs"][GRADER] = TASK.digest(GRADER)
    record["repeats"][0]["start"] = TASK.digest(REPO)
    record["vendor_note"] = "kept"


PLAIN = as_tree(TASK).edited(RECORD, _detailed)
WHOLE = withholding(PLAIN, SOLUTION, TESTS).shared("task-with-parts")


def _statuses(**checks: str) -> dict[str, Any]:
    return {"checks": has(*({"name": name, "status": status} for name, status in checks.items()))}


def absence_cases() -> Iterator[Case]:
    skipped = dict.fromkeys(["layout", "binding", "patches", "leaks", "secrets"], "skipped")
    yield verify("absent", "WITH-13 WITH-14 WITH-20", "With no grader and no solution, nothing is blamed on that.",
                 public(WHOLE), without="layout.missing evidence.stale",
                 report=_statuses(**skipped, gates="pass", trials="pass")
                 | {"headline": contains("withheld parts not audited")}, **ABSENT)  # fmt: skip
    leaking = sample_task()
    leaking.write(f"{REPO}/.git/HEAD", "ref: refs/heads/main\n")
    leaking.bind()
    history = withholding(Tree(as_tree(leaking), WHOLE.base), SOLUTION, TESTS)
    yield verify("absent-and-leaking", "WITH-13 WITH-14", "What is at hand holds git history.", public(history),
                 "leak.git-history", report=_statuses(leaks="fail"))  # fmt: skip
    stray = sign(WHOLE.plus({"qa-evidence/more/a": "x"}).declaring(withheld=[SOLUTION, TESTS, "qa-evidence/more"]))
    yield verify("undeclared-gate", "WITH-15", "An absent part is a gate that is not declared.", public(stray),
                 "layout.invalid")  # fmt: skip
    yield case("agent-view", "WITH-12", "The agent's view needs neither part.",
               "unpack bundle out --trust keys/vendor.pub --view agent", {"bundle": public(WHOLE)})  # fmt: skip


def salting_cases() -> Iterator[Case]:
    yield verify("salted", "WITH-20", "Salted names, digests and starts are recognised.", WHOLE,
                 without="evidence.unbound", report=_statuses(binding="pass"))  # fmt: skip
    yield verify("salted-stale", "WITH-20", "The grader has changed since its digest was salted.",
                 sign(WHOLE.replaced(GRADER, "earned = 0", "earned = 0.0")), "evidence.stale")  # fmt: skip
    foreign = WHOLE.edited(RECORD, lambda record: record["inputs"].update({SOLUTION: salted("x", "elsewhere")}))
    yield verify("salt-unknown", "WITH-20", "A digest's salt is in no listing.", sign(foreign),
                 warnings="evidence.unbound")  # fmt: skip
    unsalted = WHOLE.plus({RECORD: PLAIN[RECORD]})
    secrets = lacks(TASK.digest(TESTS), TASK.digest(REPO), GRADER)
    yield signing("signer-salts", "WITH-16 WITH-17 WITH-18 WITH-21", "A fresh run.json is salted.",
                  unsalted, files={f"bundle/{RECORD}": {"json": WHOLE.json(RECORD), "text": secrets}})  # fmt: skip
    restored = {"inputs": PLAIN.json(RECORD)["inputs"], "vendor_note": "kept"}
    yield signing("signer-restores", "WITH-19", "The parts are published, and the digests restored.",
                  WHOLE.declaring(withheld=[]), files={f"bundle/{RECORD}": {"json": restored}})  # fmt: skip


def secrecy_cases() -> Iterator[Case]:
    before, after = "The vendor's own 0.3333.\n<!-- bundlekit:begin -->\n", "<!-- bundlekit:end -->\n"
    table = "| Gate | Kind | Must score | Reward |\n|---|---|---|---|\n| oracle | oracle | 1 | 1.0000 |\n"
    paged = WHOLE.plus({"qc-report.md": f"{before}{table}| nop | nop | below 1 | 0.3333 |\n{after}"})
    wanted = f"{before}{table}| nop | nop | below 1 | withheld |\n{after}"
    yield signing("quality-report", "WITH-22", "A withheld gate's result leaves the generated section.", paged,
                  options="--withhold qa-evidence/nop", files={"bundle/qc-report.md": {"text": wanted}})  # fmt: skip
    telling = WHOLE.plus({"README.md": "It is graded by test_hidden_greatest_weight_leads.\n"})
    yield signing("names-a-test", "WITH-25", "README.md names a hidden test.", telling, "leak.withheld",
                  at={"leak.withheld": "README.md"})  # fmt: skip
    yield signing("ships-history", "WITH-25", "A repository lies at the task's top.",
                  WHOLE.plus({".git/HEAD": "ref: refs/heads/main\n"}), "leak.withheld",
                  at={"leak.withheld": ".git"})  # fmt: skip
    yield signing("withholds-quotes", "WITH-26", "The gold run's diff is the solution.", WHOLE,
                  files={"bundle/manifest.json": {"text": contains('"trajectories/gold"')}})  # fmt: skip
    yield signing("pack-gives-away", "WITH-27", "A pack's own file is a task's withheld test.",
                  pack(WHOLE).plus({"sample.py": WHOLE[f"{TESTS}/test_depot.py"]}), "leak.withheld",
                  at={"leak.withheld": "sample.py"}, profiles="pack")  # fmt: skip
    yield verify("given-away", "WITH-28", "A signed README.md names a hidden test.", sign(telling),
                 warnings="leak.withheld")  # fmt: skip
    hidden = sign(WHOLE.declaring(withheld=[SOLUTION, TESTS, "trajectories"]).minus(f"trajectories/gold/{LOG}"))
    finding = {"code": "layout.missing", "path": "trajectories"}
    yield case("receipt", "WITH-24", "A receipt's finding in a part names only the part.",
               "verify bundle --trust keys/vendor.pub --attest receipt --key keys/buyer", {"bundle": hidden},
               files={"receipt": {"payload": {"predicate": {"verdict": "pass", "findings": has(finding)}},
                                  "payload_text": lacks("trajectories/gold", PATCH)}})  # fmt: skip


def scan_cases() -> Iterator[Case]:
    command = "dedup bundle --against corpus --depth exact --attest scan --key keys/lab"
    corpus = Tree({"copy.py": WHOLE[f"{TESTS}/test_depot.py"]})
    yield case("scan-leaves-parts-out", "WITH-23", "An attested scan of the vendor's whole folder.", command,
               {"bundle": WHOLE, "corpus": corpus}, without="dedup.overlap", profiles="dedup", **ABSENT)  # fmt: skip
    yield case("scan-leaves-tasks-parts-out", "WITH-23", "An attested scan of the vendor's whole pack.", command,
               {"bundle": sign(pack(WHOLE)), "corpus": corpus}, without="dedup.overlap", profiles="dedup pack",
               **ABSENT)  # fmt: skip
    told, unnamed = {"matches": has({"path": TESTS, "lines": None})}, lacks("test_depot", "copy.py")
    yield case("scan-of-given-part", "WITH-23 WITH-24", "The corpus holds a test of a part that is given.",
               f"{command} --with parts", {"bundle": public(WHOLE), "parts": parts(WHOLE), "corpus": corpus},
               "dedup.overlap", profiles="dedup",
               files={"scan": {"payload": {"predicate": told}, "payload_text": unnamed}})  # fmt: skip
