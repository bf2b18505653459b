"""How a task's size, and the cost of `verify` and `export`, grow with the turns of its trials."""

import json
from itertools import chain

import pyarrow.parquet as pq

from benchmarks.data.reference import write_long_job
from benchmarks.data.small_tasks import write_task
from benchmarks.delivery import deliver
from benchmarks.race import BUNDLEKIT, Command, Contender, Settings, race, run
from benchmarks.results import MB, Result, Section, slowdown, times
from benchmarks.suites.audit import REPOS


def measure(settings: Settings) -> Section:
    few, many = (100, 400) if settings.quick else (400, 1600)
    figures = verify, export, long_verify, long_export = race(
        list(chain(_commands(few, settings), _commands(many, settings))), settings.rounds
    )
    results = [
        Result(f"The task, {few:,} turns", f"{verify.size / MB:.1f} MB"),
        times("Its size at four times the turns", long_verify.size / verify.size),
        slowdown(long_verify, verify, "cpu"),
        times("Memory of `verify` at four times the turns", long_verify.memory / verify.memory),
        times("Memory of `export` at four times the turns, 16 times the text", long_export.memory / export.memory),
    ]
    inputs = (
        "Two scripted trials, with 2 kB of output in each turn, as `import` writes them. `export` is `--to traces`."
    )
    return Section("Long trials", inputs, results, figures)


def _commands(turns: int, settings: Settings) -> list[Contender]:
    scratch = settings.scratch / str(turns)
    task, output = write_task(scratch, 1, "long"), scratch / "exported"
    run([BUNDLEKIT, "import", write_long_job(scratch / "job", task, REPOS[0], turns), "--into", task])
    delivery = deliver(task, scratch / "delivery")
    given: Command = [delivery.archive, "--trust", delivery.public_key, "--json"]

    def counted_every_turn(printed: str) -> bool:
        return delivery.passed(printed) and json.loads(printed)["derived"]["trace_rows"] == 2 * turns

    def wrote_every_turn(_printed: str) -> bool:
        return bool(sum(pq.read_metadata(shard).num_rows for shard in output.rglob("*.parquet")) == 2 * turns)

    export: Command = [BUNDLEKIT, "export", *given, "--to", "traces", "-o", output]
    return [
        Contender(f"`verify`, {turns:,} turns", [BUNDLEKIT, "verify", *given], delivery.size, counted_every_turn),
        Contender(f"`export`, {turns:,} turns", export, delivery.size, wrote_every_turn, output=output),
    ]
