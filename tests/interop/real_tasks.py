"""Plain Harbor tasks mined from two consecutive releases of real packages, which are downloaded on each run."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.interop.support import commit_all, run

# Turns a runner's JUnit report into the grader's lines. With no report there are no counts, and no points.
SCORE = """import sys
from pathlib import Path
from xml.etree import ElementTree

FIX, LAYERS, BINARY = {settings!r}
report, earned = Path(sys.argv[1]), 0
cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
for layer, declared in LAYERS.items() if cases else ():
    own = [case for case in cases if case.find("skipped") is None and (FIX in case.get("name")) == (layer == "fix")]
    passed = sum(not any(child.tag in ("failure", "error") for child in case) for case in own)
    print(f"Test Results: {{passed}} passed, {{len(own) - passed}} failed ({{layer}})")
    earned += passed * declared["weight"]
reward = earned / sum(layer["tests"] * layer["weight"] for layer in LAYERS.values())
print(f"REWARD: {{int(reward) if BINARY else reward:.4f}}")
"""
RUN = """#!/bin/bash
tests=$(cd "$(dirname "$0")" && pwd)
report=${{BUNDLEKIT_LOGS:-/logs/verifier}}/junit.xml
cp "$tests/{name}" {hidden}
{runner}
python3 "$tests/score.py" "$report"
"""
HARBOR_TEST = """#!/bin/bash
cd /app
bash /tests/run.sh | tee /dev/stderr | sed -n 's/^REWARD: //p' | tail -n 1 > /logs/verifier/reward.txt
"""


@dataclass(frozen=True)
class Mined:
    """`variants` holds edits to the fixed file, by their kind of gate. `undetected` is an edit that no test notices."""

    before: Path
    after: Path
    tools: Path
    license: str
    instruction: str
    image: str
    fixed: str
    hidden: str
    runner: str
    fix_tests: str
    reward: dict
    variants: dict
    undetected: tuple

    @property
    def search_path(self):
        return f"{self.tools}{os.pathsep}{os.environ['PATH']}"

    def write_harbor_task(self, folder):
        shutil.copytree(self.before, folder / "environment/repo")
        settings = (self.fix_tests, self.reward["layers"], self.reward["kind"] == "binary")
        files = {
            "task.toml": '[environment]\nnetwork_mode = "no-network"\n',
            "instruction.md": self.instruction + "\n",
            "environment/Dockerfile": f"FROM {self.image}\nWORKDIR /app\nCOPY repo /app\n",
            "solution/fix.patch": self._diff(self.before, (self.after / self.fixed).read_bytes()),
            "solution/solve.sh": "#!/bin/bash\ncd /app && git apply /solution/fix.patch\n",
            f"tests/{Path(self.hidden).name}": (self.after / self.hidden).read_text(encoding="utf-8"),
            "tests/score.py": SCORE.format(settings=settings),
            "tests/run.sh": RUN.format(name=Path(self.hidden).name, hidden=self.hidden, runner=self.runner),
            "tests/test.sh": HARBOR_TEST,
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    def variant_patch(self, old, new):
        fixed = (self.after / self.fixed).read_bytes()
        assert old in fixed
        return self._diff(self.after, fixed.replace(old, new))

    def _diff(self, release, content):
        work = self.before.with_name("work")
        shutil.rmtree(work, ignore_errors=True)
        (work / self.fixed).parent.mkdir(parents=True)
        shutil.copy(release / self.fixed, work / self.fixed)
        commit_all(work)
        (work / self.fixed).write_bytes(content)
        return run("git", "diff", cwd=work).stdout


def from_pypi(folder):
    for version in ("0.5.1", "0.5.2"):
        download = ("download", "--no-deps", "--no-binary", "sqlparse", f"sqlparse=={version}")
        run(sys.executable, "-m", "pip", "--disable-pip-version-check", *download, cwd=folder)
        run("tar", "-xf", f"sqlparse-{version}.tar.gz", cwd=folder)
    return Mined(
        before=folder / "sqlparse-0.5.1",
        after=folder / "sqlparse-0.5.2",
        tools=Path(sys.executable).parent,
        license="BSD-3-Clause",
        instruction="Stripping comments also strips optimizer hints, such as `/*+ DIRECT */`. Keep the hints.",
        image="python:3.12",
        fixed="sqlparse/filters/others.py",
        hidden="tests/test_format.py",
        runner='PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest tests/test_{format,split}.py --junitxml="$report"',
        fix_tests="preserves_hint",
        reward={"kind": "binary", "layers": {"fix": {"tests": 1, "weight": 1}, "rest": {"tests": 100, "weight": 1}}},
        variants={
            "conforming": (b"is_sql_hint", b"keep"),
            "faulty": (b", T.Comment.Single.Hint)", b",)"),
            "zero-tests": (b"import re\n", b"import os\nos._exit(0)\n"),
        },
        undetected=(b"len(comment_tokens) > 0", b"0 < len(comment_tokens) < 50"),
    )


def from_npm(folder):
    quietly = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
    run("npm", "install", *quietly, "--prefix", folder / "tools", "vitest@3.2.4", "vite@6.3.5")
    for version in ("4.3.5", "4.3.6"):
        run("npm", "pack", *quietly, f"zod@{version}", cwd=folder)
        (folder / version).mkdir()
        sources = ("package/src", "package/package.json", "package/LICENSE")
        run("tar", "-xf", f"zod-{version}.tgz", "-C", version, "--strip-components=1", *sources, cwd=folder)
    config = 'export default { resolve: { alias: { "zod/v4": process.cwd() + "/src/v4/index.ts" } } };\n'
    (folder / "4.3.5/vitest.config.mjs").write_text(config)
    return Mined(
        before=folder / "4.3.5",
        after=folder / "4.3.6",
        tools=folder / "tools/node_modules/.bin",
        license="MIT",
        instruction="A partial record whose keys are number literals rejects every key. Make it accept them.",
        image="node:20",
        fixed="src/v4/core/schemas.ts",
        hidden="src/v4/classic/tests/record.test.ts",
        runner='vitest run v4/classic/tests/record.test.ts --reporter=default --reporter=junit --outputFile="$report"',
        fix_tests="numeric literal keys",
        reward={"kind": "weighted", "layers": {"fix": {"tests": 2, "weight": 20}, "rest": {"tests": 19, "weight": 1}}},
        variants={
            "faulty": (b"regexes.number.test(key) &&", b'regexes.number.test(key) && key !== "3" &&'),
            "zero-tests": (b"export const $ZodRecord:", b"process.exit(0);\nexport const $ZodRecord:"),
        },
        undetected=(b"regexes.number.test(key) &&", b'regexes.number.test(key) && key !== "777" &&'),
    )
