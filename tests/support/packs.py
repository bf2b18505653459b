"""A good pack of small, distinct tasks that a test bends in one way. Their text is generated, their logs scripted."""

import json
import random
import shutil

from tests.support.bundles import MANIFEST, Archive, Bundle

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_RESULTS = {"oracle": (3, "1.0000"), "nop": (0, "0.0000")}


def small_task(path, key, *, seed=None, repo=None, **fields):
    """A sound, unsigned task named after its folder, with warnings only for the optional parts that it lacks.

    Tasks with one `seed` set the same problem, and tasks with one `repo` share their code and `source.name`.
    Both default to the task's name. `fields` go into its manifest.
    """
    seed = seed or path.name
    repo = repo or seed
    chance = random.Random(f"task {seed}")
    source, added = _statements(random.Random(f"repo {repo}"), 20), _statements(chance, 8)
    hunk = "".join(f" {line}\n" for line in source[-3:]) + "".join(f"+{line}\n" for line in added)
    manifest = MANIFEST | {
        "format": "predev-task/1",
        "id": path.name,
        "source": {"name": f"repo-{repo}", "license": "MIT"},
        "reward": {"kind": "weighted", "layers": {"unit": {"tests": 3, "weight": 1}}},
        "gates": {gate: gate for gate in _RESULTS},
    }
    task = Bundle(path, key).write("manifest.json", json.dumps(manifest | fields, indent=2) + "\n")
    task.write("env/task.toml", '[environment]\nnetwork_mode = "no-network"\n')
    task.write("env/instruction.md", " ".join(_word(chance) for _ in range(60)) + ".\n")
    task.write("env/environment/Dockerfile", "FROM python:3.12.1-bookworm\nCOPY repo /app\n")
    task.write("env/environment/repo/main.py", "\n".join(source) + "\n")
    task.write("env/solution/canonical.patch", f"--- a/main.py\n+++ b/main.py\n@@ -18,3 +18,11 @@\n{hunk}")
    task.write("env/tests/test.sh", "#!/bin/bash\n" + "\n".join(_statements(chance, 6)) + "\n", executable=True)
    for gate, (passed, reward) in _RESULTS.items():
        log = f"Test Results: {passed} passed, {3 - passed} failed (unit)\nREWARD: {reward}\n"
        task.write(f"qa-evidence/{gate}/verifier-run.log", log).write(f"qa-evidence/{gate}/reward.txt", reward + "\n")
    return task


class Pack(Bundle):
    """`Pack.example(tmp_path / "pack-1", key)` has task-001 to task-004, not yet signed; `sealed()` signs them all."""

    @classmethod
    def example(cls, path, key, count=4, **fields):
        manifest = MANIFEST | {"format": "predev-pack/1", "id": path.name} | fields
        pack = cls(path, key).write("manifest.json", json.dumps(manifest, indent=2) + "\n")
        for number in range(1, count + 1):
            pack.add(f"task-{number:03}")
        return pack

    def task(self, name):
        return Bundle(self / f"tasks/{name}", self.key)

    def add(self, name, **options):
        """Add a task, with the options of `small_task`, and return the task."""
        return small_task(self / f"tasks/{name}", self.key, **options)

    def copy(self, name, new_name):
        """Add a task again under another name, and return the copy."""
        shutil.copytree(self / f"tasks/{name}", self / f"tasks/{new_name}", symlinks=True)
        return self.task(new_name).declare(id=new_name)

    def volumes(self, volume_size, **options):
        """The Archives that `pack --key --volume-size` writes, in order."""
        folder = self.packed(volume_size=volume_size, **options).path.parent
        return [Archive(path, self.key) for path in sorted(folder.glob("*.tar.zst"))]


def _statements(chance, count):
    return [f"{_word(chance)} = {_word(chance)}({_word(chance)}, {_word(chance)})" for _ in range(count)]


def _word(chance):
    return "".join(chance.choices(_SYLLABLES, k=3))
