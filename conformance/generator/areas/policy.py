"""The buyer's policy."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import LAB, OTHER, VENDOR, Case, Tree, case, contains, pack, public, sha256, sign, verify
from conformance.generator.areas._bundles import GOOD, UNTRUSTED, as_tree
from conformance.generator.areas.attestations import attestation
from conformance.generator.areas.packs import B_FAILS, PACK, task
from conformance.generator.areas.withheld import WHOLE
from conformance.generator.sample_task import FIRST, REPO, RUN_NAME, bare_task, sample_task

PROFILES = "envelope content policy"
VIOLATED, REVOKED = "policy.violated", "signature.revoked"
SIGNER = '[[signers]]\nfile = "keys/vendor.pub"\n'
SECOND_SIGNER = f'[[signers]]\nkey = "{OTHER.line}"\n'
ATTESTER = '[[attesters]]\nname = "lab"\nfile = "keys/lab.pub"\n'
BOTH = sign(GOOD, [VENDOR, OTHER])
TASK = sign(as_tree(sample_task())).shared("policed-task")


def _under(name: str, rules: str, about: str, text: str, tree: Tree = GOOD, errors: str = "", **more: Any) -> Case:
    beside = {"policy.toml": text, **more.pop("beside", {})}
    return verify(name, rules, about, tree, errors, trust="--policy policy.toml", beside=beside, **more)


def form_cases() -> Iterator[Case]:
    yield _under("least", "POL-1", "A format and a signer.", f'format = "bundlekit.policy/1"\n{SIGNER}')
    for name, about, text in [
        ("version-2", "The policy is of a later version.", f'format = "bundlekit.policy/2"\n{SIGNER}'),
        ("unknown-key", "A key is misspelt.", f'{SIGNER}expiry = "2001-01-01"\n'),
        ("unknown-code", "severity names no finding.", f'{SIGNER}[severity]\n"layout.unheard-of" = "error"\n'),
    ]:
        yield _under(name, "POL-1", about, text, verdict="usage")


def signer_cases() -> Iterator[Case]:
    yield _under("not-a-signer", "POL-2", "The key is given with --trust, and is not among the signers.", SECOND_SIGNER,
                 GOOD, UNTRUSTED, options="--trust keys/vendor.pub")  # fmt: skip
    yield _under("attester-signs", "POL-2", "An attester signed the bundle.", SIGNER + ATTESTER, sign(GOOD, [LAB]),
                 UNTRUSTED)  # fmt: skip
    yield _under("expired", "POL-2", "The signer has expired.", f"{SIGNER}expires = 2001-01-01\n", GOOD,
                 "signature.expired")  # fmt: skip
    two = f"min_signers = 2\n{SIGNER}{SECOND_SIGNER}"
    yield _under("two-signers", "POL-2", "Two keys are needed, and signed.", two, BOTH)
    yield _under("one-key-twice", "POL-2", "Two keys are needed, and one signed twice.", two,
                 sign(GOOD, [VENDOR, VENDOR]), VIOLATED)  # fmt: skip
    revoked = f'revoked = ["{VENDOR.id}"]\n{SIGNER}'
    yield _under("revoked", "POL-3", "The signer is revoked.", revoked, GOOD, REVOKED)
    yield _under("revoked-by-trust-file", "POL-3", "A trust file revokes the policy's signer.", SIGNER, GOOD, REVOKED,
                 options="--trust more", beside={"more": f"{LAB.line}\n@revoked {VENDOR.line}\n"})  # fmt: skip
    yield _under("one-of-two-revoked", "POL-3", "A trusted key signed too.", revoked + SECOND_SIGNER, BOTH,
                 warnings=REVOKED)  # fmt: skip


def manifest_cases() -> Iterator[Case]:
    licences = f'{SIGNER}[accept]\nlicenses = ["MIT", "Apache-2.0"]\n'
    for name, licence, errors in [
        ("or", "GPL-3.0-only OR MIT", ""),
        ("and", "MIT AND GPL-3.0-only", VIOLATED),
        ("with", "Apache-2.0 WITH LLVM-exception", VIOLATED),
    ]:
        tree = sign(GOOD.declaring(source={"license": licence}))
        yield _under(f"licence-{name}", "POL-4", f"The licence is {licence}.", licences, tree, errors)
    odd = sign(pack(task("a"), task("b", source={"license": "GPL-3.0-only"}), task("c")))
    yield _under("task-licence", "POL-5", "One task of a pack has another licence.", licences, odd, VIOLATED,
                 report=B_FAILS, profiles="pack")  # fmt: skip
    yield _under("pack-format", "POL-5", "The tasks' format is accepted, and the pack's is not.",
                 f'{SIGNER}[accept]\nformats = ["files/1"]\n', PACK, VIOLATED, profiles="pack")  # fmt: skip
    rights, granted = f'{SIGNER}[rights]\nuses = ["training"]\n', {"uses": ["Training", "evaluation"]}
    yield _under("rights-of-tasks", "POL-5 POL-11", "A pack leaves the rights to its tasks.", rights,
                 sign(pack(task("a", rights=granted))), profiles="pack")  # fmt: skip
    yield _under("use-not-granted", "POL-11", "The manifest grants nothing.", rights, GOOD, VIOLATED)
    yield _under("not-exclusive", "POL-11", "The rights are not exclusive.", f"{rights}exclusive = true\n",
                 sign(GOOD.declaring(rights=granted)), VIOLATED)  # fmt: skip


def evidence_cases() -> Iterator[Case]:
    def evidence(
        name: str, rules: str, about: str, text: str, tree: Tree = TASK, errors: str = "", **more: Any
    ) -> Case:
        return _under(name, rules, about, f"{SIGNER}[evidence]\n{text}\n", tree, errors, profiles="task", **more)

    met = 'gates = ["oracle", "faulty"]\nbound = true\nmin_repeats = 1\nband = [0.6, 0.7]'
    yield evidence("evidence-met", "POL-6 POL-12", "The trials' mean is 2/3, and every gate is bound.", met)
    wide = sign(TASK.declaring(calibration={"runs": [RUN_NAME], "band": [0, 1]}))
    yield evidence("out-of-band", "POL-6", "The mean is in the vendor's band, and not in the buyer's.",
                   "band = [0.2, 0.6]", wide, VIOLATED)  # fmt: skip
    gates = {name: kind for name, kind in TASK.json()["gates"].items() if kind != "faulty"}
    yield evidence("gate-absent", "POL-12", "There is no faulty gate.", met,
                   sign(TASK.minus("qa-evidence/faulty").declaring(gates=gates)), VIOLATED)  # fmt: skip
    yield evidence("gate-unbound", "POL-12", "A gate has no run.json.", "bound = true",
                   sign(TASK.minus("qa-evidence/nop/run.json")), VIOLATED)  # fmt: skip
    yield evidence("too-few-repeats", "POL-12", "Each gate ran once.", "min_repeats = 2", TASK, VIOLATED)
    yield evidence("not-derived", "POL-8", "The content checks are left out.", met, options="--integrity-only",
                   verdict="incomplete", warnings="policy.not-judged")  # fmt: skip


def attestation_cases() -> Iterator[Case]:
    text = f'{SIGNER}{ATTESTER}[[attestations]]\nkind = "dedup"\nsigned_by = ["lab"]\ndepth = "minhash"\n'
    scan: dict[str, Any] = {"parameters": {"depth": "full"}, "corpus": {"documents": 3, "bytes": 90, "unread": []}}
    yield _under("unattested", "POL-7", "No attestation is given.", text, GOOD, VIOLATED, profiles="attestation")
    partial = [{"name": "other-tasks", "status": "skipped", "detail": ""}]
    unaudited = [{"name": "content", "status": "skipped", "detail": "--integrity-only was given"}]
    rows: list[tuple[str, str, dict[str, Any], str]] = [
        ("attested", "A deeper scan, under this policy.", {"policy": {"sha256": sha256(text)}}, ""),
        ("other-attester", "The vendor attests its own bundle.", {"key": VENDOR}, VIOLATED),
        ("other-kind", "It attests a replay.", {"kind": "replay"}, VIOLATED),
        ("other-policy", "It was made under another policy.", {"policy": {"sha256": sha256(SIGNER)}}, VIOLATED),
        ("too-shallow", "The scan was exact.", {"parameters": {"depth": "exact"}}, VIOLATED),
        ("no-corpus", "The scan had no corpus.", {"corpus": None}, VIOLATED),
        ("integrity-attested", "It left the content checks out.", {"checks": unaudited}, VIOLATED),
        ("one-task-attested", "It left the other tasks out.", {"checks": partial}, VIOLATED),
    ]
    for name, about, changes, errors in rows:
        yield _under(name, "POL-7", about, text, GOOD, errors, options="--attestation said",
                     beside={"said": attestation(**scan | changes)})  # fmt: skip


def leniency_cases() -> Iterator[Case]:
    accept = f'{SIGNER}[accept]\nwithheld = ["exam"]\n'
    yield _under("may-stay-withheld", "POL-9 WITH-12", "The absent part is accepted.", accept, public(WHOLE, "exam"),
                 notes="policy.withheld", profiles="withheld")  # fmt: skip
    yield _under("may-not-stay-withheld", "POL-9", "Another part is absent too.", accept, public(WHOLE),
                 verdict="incomplete", profiles="withheld")  # fmt: skip
    bare = sign(as_tree(bare_task()))
    accept = f"{SIGNER}[accept]\nunevidenced = true\n"
    yield _under("unevidenced", "POL-14", "A task with no gates is accepted.", accept,
                 bare, without="evidence.absent", profiles="task")  # fmt: skip
    yield _under("not-unevidenced", "POL-14 GATE-7", "By default it is not.", SIGNER, bare, verdict="incomplete",
                 warnings="evidence.absent", profiles="task")  # fmt: skip
    grade = SIGNER + '[severity]\n"{}" = "{}"\n'
    yield _under("integrity-waived", "POL-10", "severity would lower a changed file.",
                 grade.format("tree.file-modified", "note"), GOOD.plus({"a.txt": "x"}), verdict="usage")  # fmt: skip
    yield _under("raised", "POL-10", "severity raises a warning.", grade.format("tree.folder-lost", "error"),
                 GOOD.minus("empty"), "tree.folder-lost")  # fmt: skip
    yield _under("waived", "POL-10", "severity lowers a content error.", grade.format("layout.invalid", "warning"),
                 sign(TASK.plus({f"{FIRST}/recording.cast": "no header\n"})), warnings="layout.invalid",
                 report={"headline": contains("waived")}, profiles="task")  # fmt: skip


def overlap_cases() -> Iterator[Case]:
    command = "dedup bundle --against corpus --depth exact --policy policy.toml"
    corpus = Tree({"copy.py": TASK[f"{REPO}/depot.py"]})
    for name, share, expected in [("allowed", 1.0, "warnings"), ("too-much", 0.1, "errors")]:
        inputs: dict[str, Tree | str] = {"bundle": TASK, "corpus": corpus, "policy.toml": f"overlap.repo = {share}\n"}
        finding: dict[str, Any] = {expected: "dedup.overlap"}
        yield case(f"overlap-{name}", "POL-13", f"The repo's code is in the corpus, and overlap.repo is {share}.",
                   command, inputs, profiles="dedup task", **finding)  # fmt: skip
