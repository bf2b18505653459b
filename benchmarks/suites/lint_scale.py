"""How the time of `lint` grows with a task whose repo files and hidden tests all start with one header."""

import json
import random
import string
from pathlib import Path

from benchmarks.race import BUNDLEKIT, Contender, Settings, race
from benchmarks.results import Section, slowdown

LEAK = "env/environment/repo/notes.py"
MANIFEST = {"format": "predev-task/1", "id": "large", "version": "1.0.0", "producer": "A", "source": {"license": "MIT"}}


def measure(settings: Settings) -> Section:
    most = 4_000 if settings.quick else 20_000
    contenders = [
        _contender(settings.scratch / f"{style}-{count}", count, style)
        for style in ("comment", "docstring")
        for count in (most // 10, most)
    ]
    figures = race(contenders, settings.rounds)
    results = [slowdown(large, small, "cpu") for small, large in zip(figures[::2], figures[1::2], strict=True)]
    inputs = "Generated repo files, and a tenth as many hidden tests. All start with one header of 15 lines."
    return Section("`lint` as a task grows", inputs, results, figures)


def _contender(folder: Path, count: int, style: str) -> Contender:
    files = _task(count, style)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, "utf-8")

    def found_only_the_leak(printed: str) -> bool:
        return [each["path"] for each in json.loads(printed)["findings"] if each["code"].startswith("leak.")] == [LEAK]

    name = f"`lint` of {count:,} files ({style})"
    return Contender(name, [BUNDLEKIT, "lint", folder, "--json"], sum(map(len, files.values())), found_only_the_leak, 1)


def _task(count: int, style: str) -> dict[str, str]:
    chance = random.Random(0)

    def word() -> str:
        return "".join(chance.choices(string.ascii_lowercase, k=7))

    lines = [" ".join(word() for _ in range(9)) + "\n" for _ in range(15)]
    header = "".join(f"# {line}" for line in lines) if style == "comment" else f'"""{"".join(lines)}"""\n'

    def test(number: int, function: str) -> str:
        return f"{header}def test_case_{number}():\n    assert {function}({number}, 'kettle') == {3 * number}\n"

    files = {
        "manifest.json": json.dumps(MANIFEST),
        "env/task.toml": "",
        "env/instruction.md": "Add `discount`.\n",
        "env/environment/Dockerfile": "FROM scratch\nCOPY repo /app\n",
        "env/solution/solve.sh": "cat > /app/sale.py <<END\ndef discount(price, item):\n    return 3 * price\nEND\n",
        "env/tests/test.sh": "pytest /tests\n",
    }
    for number in range(count):
        path = f"env/environment/repo/part_{number // 100}"
        if number % 10:
            body = "".join(
                f"def {word()}({(name := word())}):\n    return {name}.{word()}({word()})\n" for _ in range(4)
            )
            files[f"{path}/module_{number}.py"] = header + body
        else:
            files[f"{path}/test_own_{number}.py"] = test(number, word())
            files[f"env/tests/test_hidden_{number}.py"] = test(number, "discount")
    return files | {LEAK: test(70, "discount")}
