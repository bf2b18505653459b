"""Weighted passes over the declared total. Each layer has a process of its own, so a crash only loses its points."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LAYERS = {"unit": {"tests": 4, "weight": 1}, "behavioral": {"tests": 4, "weight": 4}}


def run(layer):
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.json")
        # The exit code proves nothing, and what the repo prints must not pass for the grader's own lines.
        command = [sys.executable, "-I", "-B", HERE / "layer.py", HERE / f"{layer}.py", results]
        subprocess.run(command, capture_output=True)
        return json.loads(results.read_text()) if results.exists() else {}


def save_ctrf(tests):
    logs = Path(os.environ.get("BUNDLEKIT_LOGS", "/logs/verifier"))
    passed = sum(test["status"] == "passed" for test in tests)
    summary = {"tests": len(tests), "passed": passed, "failed": len(tests) - passed}
    if tests and logs.is_dir():
        report = {"results": {"tool": {"name": "grade.py"}, "summary": summary, "tests": tests}}
        (logs / "ctrf.json").write_text(json.dumps(report, indent=1) + "\n")


earned, tests = 0, []
for layer, declared in LAYERS.items():
    results = run(layer)
    if len(results) != declared["tests"]:
        print(f"The {layer} layer did not run to its end, and earns nothing.")
        continue
    for name, ok in results.items():
        print("ok  " if ok else "FAIL", name)
        tests.append({"name": name, "suite": layer, "status": "passed" if ok else "failed"})
    passed = sum(results.values())
    print(f"Test Results: {passed} passed, {len(results) - passed} failed ({layer})")
    earned += passed * declared["weight"]
save_ctrf(tests)
print(f"REWARD: {earned / sum(each['tests'] * each['weight'] for each in LAYERS.values()):.4f}")
