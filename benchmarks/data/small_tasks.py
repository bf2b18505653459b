"""Small, distinct, sound tasks by the ten thousand. Their text is generated, and their evidence is scripted."""

import json
import random
from pathlib import Path

TASKS_PER_REPO = 8

_CONSONANTS, _VOWELS = "bdfgklmnprstvz", "aeiou"
_SYLLABLES = [consonant + vowel for consonant in _CONSONANTS for vowel in _VOWELS]
_RESULTS = {"oracle": (3, "1.0000"), "nop": (0, "0.0000")}


def write_small_pack(root: Path, count: int) -> None:
    for number in range(count):
        name = f"task-{number:06}"
        for path, text in _task(name, number).items():
            file = root / "tasks" / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
    manifest = _manifest("predev-pack/1", root.name, "many")
    (root / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")


def _task(name: str, number: int) -> dict[str, str]:
    repo, chance = number // TASKS_PER_REPO, random.Random(f"task {number}")
    source, added = _statements(random.Random(f"repo {repo}"), 20), _statements(chance, 8)
    context = "".join(f" {line}\n" for line in source[-3:])
    hunk = f"@@ -18,3 +18,{3 + len(added)} @@\n{context}" + "".join(f"+{line}\n" for line in added)
    manifest = _manifest("predev-task/1", name, f"repo-{repo}") | {
        "reward": {"kind": "weighted", "layers": {"unit": {"tests": 3, "weight": 1}}},
        "gates": {gate: gate for gate in _RESULTS},
    }
    files = {
        "manifest.json": json.dumps(manifest),
        "env/task.toml": '[environment]\nnetwork_mode = "no-network"\n',
        "env/instruction.md": " ".join(_word(chance) for _ in range(60)) + ".\n",
        "env/environment/Dockerfile": "FROM python:3.12.1-bookworm\nCOPY repo /app\n",
        "env/environment/repo/main.py": "\n".join(source) + "\n",
        "env/solution/canonical.patch": f"--- a/main.py\n+++ b/main.py\n{hunk}",
        "env/tests/test.sh": "#!/bin/bash\n" + "\n".join(_statements(chance, 6)) + "\n",
    }
    for gate, (passed, reward) in _RESULTS.items():
        log = f"Test Results: {passed} passed, {3 - passed} failed (unit)\nREWARD: {reward}\n"
        files |= {f"qa-evidence/{gate}/verifier-run.log": log, f"qa-evidence/{gate}/reward.txt": reward + "\n"}
    return files


def _manifest(bundle_format: str, name: str, source: str) -> dict[str, object]:
    origin = {"name": source, "license": "MIT"}
    return {"format": bundle_format, "id": name, "version": "1.0.0", "producer": "Benchmark", "source": origin}


def _statements(chance: random.Random, count: int) -> list[str]:
    return [f"{_word(chance)} = {_word(chance)}({_word(chance)}, {_word(chance)})" for _ in range(count)]


def _word(chance: random.Random) -> str:
    return "".join(chance.choices(_SYLLABLES, k=3))
