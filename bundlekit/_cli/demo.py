"""The whole story, on the example task."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bundlekit._dedup.dedup import dedup
from bundlekit._report.report import Report, Verdict
from bundlekit._sign.keygen import keygen
from bundlekit._sign.pack import pack
from bundlekit._verify.unpack import unpack
from bundlekit._verify.verify import verify

EXAMPLE = Path(__file__).parent / "data/example"
COPIED_FILE = "env/environment/repo/shop/pricing.py"
GRADER = "env/tests/run.sh"
WEAK_TRIAL_REWARD = "trajectories/pass-at-3-scripted/trial-1/reward.txt"


@dataclass(frozen=True)
class Step:
    story: str
    command: str
    report: Report
    expected: Verdict
    in_full: bool = False


def demo_steps(folder: Path) -> Iterator[Step]:
    """Run the story in the empty `folder`, a step at a time."""
    task, key, archive, received = (folder / name for name in ("example-task", "vendor", "task.tar.zst", "received"))
    trust = folder / "vendor.pub"
    copy_example(task)
    yield Step("The vendor makes a key.", "keygen vendor --no-passphrase", keygen(key), "pass")
    yield Step(
        "The vendor signs the task and packs it.",
        "pack example-task -o task.tar.zst --key vendor",
        pack(task, archive, key=key),
        "pass",
    )
    yield Step(
        "The buyer verifies it offline, and every figure is recomputed. (The example's trials are scripted.)",
        "verify task.tar.zst --trust vendor.pub",
        verify(archive, trust=trust),
        "pass",
        in_full=True,
    )
    unpack(archive, received, trust=trust)
    _change_one_byte(received / GRADER)
    yield Step(
        "The task is unpacked, and someone changes one byte of its grader. This must fail.",
        "verify received --trust vendor.pub",
        verify(received, trust=trust),
        "fail",
    )
    yield Step(
        "The vendor raises a trial's reward and signs that, with --no-lint. The signature is valid. This must fail.",
        "verify inflated.tar.zst --trust vendor.pub",
        verify(_signed_lie(folder / "inflated", key), trust=trust),
        "fail",
    )
    _plant_copy(task / COPIED_FILE, folder / "corpus")
    yield Step(
        "A reformatted copy of one file hides in a training corpus, inside a longer page. This must fail.",
        "dedup task.tar.zst --against corpus",
        dedup(archive, against=folder / "corpus"),
        "fail",
    )


def copy_example(task: Path) -> None:
    # An installer compiles the example's Python files, may drop executable bits, and may leave all read-only.
    for source in EXAMPLE.rglob("*"):
        if source.is_file() and "__pycache__" not in source.relative_to(EXAMPLE).parts:
            target = task / source.relative_to(EXAMPLE)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            target.chmod(0o755 if target.suffix == ".sh" else 0o644)


def _change_one_byte(file: Path) -> None:
    content = bytearray(file.read_bytes())
    content[-2] ^= 1
    file.write_bytes(content)


def _signed_lie(task: Path, key: Path) -> Path:
    copy_example(task)
    (task / WEAK_TRIAL_REWARD).write_bytes(b"0.9000\n")
    archive = task.with_suffix(".tar.zst")
    pack(task, archive, key=key, lint=False)
    return archive


def _plant_copy(file: Path, corpus: Path) -> None:
    reformatted = file.read_text(encoding="utf-8").replace("    ", "\t").replace('"', "'").replace("\n", "\r\n")
    pages = [f"Page {number} of a made-up forum, on gardening, trains and the weather.\n" * 20 for number in range(200)]
    pages[137] += f"Here is how our shop does it:\n{reformatted}\n{pages[138]}"
    corpus.mkdir()
    rows = (json.dumps({"id": f"forum/{number}", "text": text}) + "\n" for number, text in enumerate(pages))
    (corpus / "shard-00.jsonl").write_text("".join(rows), encoding="utf-8")
