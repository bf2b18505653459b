"""The library gives the same results, and prints nothing, however it is called; and a user's script type-checks."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import bundlekit
from tests.interop.support import PROJECT, run
from tests.interop.support import bundlekit as command
from tests.support import Key
from tests.support.packs import Pack

CALLERS = Path(__file__).with_name("callers.py")
# A caller who forks beside a thread is warned by Python itself.
LOUD = ("-W", "always", "-W", "ignore:This process:DeprecationWarning")

TYPED = """
from pathlib import Path
from typing import assert_type

import bundlekit


def show(stage: str, done: int, total: int | None) -> None: ...


def worst(report: bundlekit.Report) -> bundlekit.Finding:
    return report.findings[0]


def first(bundle: bundlekit.Bundle) -> bytes:
    return bundle.read(bundle.files()[0])


report = bundlekit.verify([Path("a"), Path("b")], trust="v.pub", limits=bundlekit.Limits(max_entries=9), progress=show)
assert_type(worst(report).code, str)
scan = bundlekit.dedup("a", against=(bundlekit.Document(id=n, text="") for n in range(3)), depth="exact")
assert_type(scan.matches, list[bundlekit.Match] | None)
try:
    with bundlekit.open_bundle("a", trust="v.pub") as bundle:
        assert_type(first(bundle), bytes)
        bundle.traces(min_reward=0.9).num_rows
except bundlekit.VerificationError as error:
    assert_type(error.report, bundlekit.Report)

# Under --strict a needless `ignore` is an error, so each of these must be caught.
bundlekit.verify("a", trusted="v.pub")  # type: ignore[call-arg]
bundlekit.dedup("a", against="b", depth="deep")  # type: ignore[arg-type]
bundlekit.verfy  # type: ignore[attr-defined]
report.verdict == "passed"  # type: ignore[comparison-overlap]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callers")
    command("demo", folder, "--quiet")
    for number in range(1, 4):
        shutil.copy(folder / "corpus/shard-00.jsonl", folder / f"corpus/shard-{number:02}.jsonl")
    pack = Pack.example(folder / "pack", Key(folder / "vendor", folder / "vendor.pub"))
    assert bundlekit.pack(pack, folder / "pack.tar.zst", key=folder / "vendor")
    return folder


def results(folder, *arguments, options=LOUD):
    (folder / "results.json").unlink(missing_ok=True)
    done = run(sys.executable, *options, *arguments, cwd=folder)
    assert done.stdout + done.stderr == ""
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def expected(folder):
    found = results(folder, CALLERS, "plain", folder, options=("-W", "always"))
    assert json.loads(found["verify a pack"])["verdict"] == "pass" and json.loads(found["dedup"])["matches"]
    return found


@pytest.mark.parametrize(
    "caller",
    [
        "threads",
        "event_loop",
        "daemonic_workers",
        "spawned_workers",
        "forked_beside_a_thread",
        "thread_that_outlives_main",
        "exit_handler",
        "no_semaphores",
    ],
)
def test_results_do_not_depend_on_the_caller(folder, expected, caller):
    assert results(folder, CALLERS, caller, folder) == expected


def test_a_script_with_no_main_guard_runs_once(folder, expected):
    (folder / "unguarded.py").write_text(
        "import multiprocessing, runpy\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "with open('runs.txt', 'a') as runs: runs.write('run')\n"
        f"runpy.run_path({str(CALLERS)!r})['plain']()\n"
    )
    assert results(folder, "unguarded.py") == expected
    assert (folder / "runs.txt").read_text() == "run"


def test_a_users_script_passes_mypy_strict(tmp_path):
    # On the Python path, mypy treats it as an installed package: typed only if it has py.typed.
    shutil.copytree(PROJECT / "bundlekit", tmp_path / "site/bundlekit", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "script.py").write_text(TYPED)
    run(sys.executable, "-m", "mypy", "--strict", "script.py", cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))


def test_first_uses_from_two_threads_do_not_trip_the_import_locks(tmp_path):
    # These two reach the package of codes by different modules. The loader holds open the moment in which they race.
    program = """
import time, bundlekit
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader

def create_slowly(loader, spec):
    time.sleep(0.5 * (spec.name == "bundlekit._findings.codes"))

def later():
    time.sleep(0.25)
    return bundlekit.Limits

import bundlekit._findings.errors, difflib
SourceFileLoader.create_module = create_slowly
with ThreadPoolExecutor(2) as pool:
    uses = [pool.submit(lambda: bundlekit.explain), pool.submit(later)]
    print(*(use.result().__name__ for use in uses))
"""
    assert run(sys.executable, "-c", program, cwd=tmp_path).stdout == "explain Limits\n"
