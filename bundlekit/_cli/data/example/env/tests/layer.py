"""Runs one layer's tests against the repo in the current folder, and saves which of them passed once all have run."""

import json
import runpy
import sys
from pathlib import Path

source, results = sys.argv[1:]
sys.path.insert(0, str(Path.cwd()))
passed = {}
for name, test in runpy.run_path(source).items():
    if name.startswith("test_"):
        try:
            test()
            passed[name] = True
        except Exception:
            passed[name] = False
Path(results).write_text(json.dumps(passed))
