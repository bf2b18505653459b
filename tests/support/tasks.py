"""A small predev-task with every part, sound in every way, made without bundlekit. Its runs are scripted."""

import difflib
import json
import statistics

from tests.support.bundles import Bundle

REPO = "env/environment/repo"
RUN = "trajectories/pass-at-3"
UNIT, BEHAVIORAL, WEIGHT = 2, 3, 4
TRIALS = ((2, 3), (2, 1), (1, 1))

INSTRUCTION = "# Discounts\n\nShoppers should be able to redeem a voucher at the till. Amounts never drop below zero.\n"
CART = '''"""The basket of a small shop."""


def subtotal(lines):
    return sum(price * quantity for price, quantity in lines)


def total(lines):
    return subtotal(lines)
'''
SOLVED_CART = CART.replace(
    "def total(lines):\n    return subtotal(lines)\n",
    """def voucher_value(voucher, amount):
    if voucher is None or voucher.expired:
        return 0
    if voucher.kind == "percent":
        return amount * voucher.percent // 100
    if amount < voucher.minimum_spend:
        raise ValueError("the basket is below the minimum spend of this voucher")
    return min(amount, voucher.cents)


def total(lines, voucher=None):
    amount_before_discount = subtotal(lines)
    return amount_before_discount - voucher_value(voucher, amount_before_discount)
""",
)
HIDDEN_TESTS = """from types import SimpleNamespace

from shop.cart import total


def test_percent_voucher_takes_its_share_off_the_basket():
    tenth_off = SimpleNamespace(kind="percent", percent=10, expired=False)
    assert total([(500, 2)], tenth_off) == 900


def test_fixed_voucher_never_makes_the_basket_negative():
    generous_gift = SimpleNamespace(kind="fixed", cents=5000, minimum_spend=0, expired=False)
    assert total([(300, 1)], generous_gift) == 0


def test_expired_voucher_is_worth_nothing_at_the_till():
    last_winter = SimpleNamespace(kind="percent", percent=50, expired=True)
    assert total([(700, 1)], last_winter) == 700
"""
GATES = {
    "oracle": ("oracle", (UNIT, BEHAVIORAL), None),
    "nop": ("nop", (UNIT, 0), None),
    "renamed": ("conforming", (UNIT, BEHAVIORAL), SOLVED_CART.replace("amount_before_discount", "gross")),
    "no-expiry": ("faulty", (UNIT, 2), SOLVED_CART.replace(" or voucher.expired", "")),
    "crash": ("zero-tests", None, "raise SystemExit(0)\n" + SOLVED_CART),
    "cold": ("cold-cache", (UNIT, BEHAVIORAL), None),
}


def diff(path, old, new):
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}")
    return f"diff --git a/{path} b/{path}\n" + "".join(lines)


def reward_of(passed):
    return round((passed[0] + WEIGHT * passed[1]) / (UNIT + WEIGHT * BEHAVIORAL), 4) if passed else 0.0


class TaskBundle(Bundle):
    """Its evidence has no run.json, so that a test can bend env/ without making that stale."""

    @classmethod
    def example(cls, path, key):
        task = cls(path, key)._write_env()
        for name, (_, passed, variant) in GATES.items():
            task.result(f"qa-evidence/{name}", passed)
            if variant:
                task.write(f"qa-evidence/{name}/change.patch", diff("shop/cart.py", SOLVED_CART, variant))
        task._write_trajectories()
        for name in ("README.md", "qc-report.md", "reproduction-kit.md"):
            task.write(name, "# A test fixture\n\nIts logs and trajectories are scripted.\n")
        return task.write("manifest.json", "{}").declare(
            format="predev-task/1",
            id=path.name,
            version="1.0.0",
            producer="Example Vendor",
            source={"name": "shop", "license": "MIT"},
            reward={
                "kind": "weighted",
                "layers": {"unit": {"tests": UNIT, "weight": 1}, "behavioral": {"tests": BEHAVIORAL, "weight": WEIGHT}},
            },
            gates={name: kind for name, (kind, _, _) in GATES.items()},
            runs={"pass-at-3": {"model": "scripted-model", "trials": len(TRIALS)}},
            calibration={"runs": ["pass-at-3"], "band": [0.3, 0.8]},
            claims={"repo_files": 2, "patch_files": 1, "gold_turns": 3, "trace_rows": 3 + 2 * len(TRIALS)},
        )

    def result(self, folder, passed):
        """Write the log and reward of a run that passed (unit, behavioral) tests, or, for None, crashed."""
        layers = zip(("unit", "behavioral"), passed, (UNIT, BEHAVIORAL), strict=True) if passed else ()
        counts = "".join(f"Test Results: {count} passed, {of - count} failed ({name})\n" for name, count, of in layers)
        reward = f"{reward_of(passed):.4f}\n"
        return self.write(f"{folder}/verifier-run.log", f"{counts}REWARD: {reward}").write(
            f"{folder}/reward.txt", reward
        )

    def traces(self, folder, rows):
        import pyarrow as pa
        import pyarrow.parquet as pq

        self.write(f"{folder}/traces.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        pq.write_table(pa.Table.from_pylist(rows), self / f"{folder}/traces.parquet")
        return self

    def trial(self, folder, turns, passed, model="scripted-model"):
        """Write a trial whose text depends on its folder's name, and return its trace rows."""
        _, run, *_ = parts = folder.split("/")
        steps, chat = [{"step_id": 1, "source": "user", "message": INSTRUCTION}], [("user", INSTRUCTION)]
        rows, cast = [], [{"version": 2, "width": 80, "height": 24}]
        for turn in range(turns):
            thought, output = f"Scripted step {turn} of {folder}.", f"output {turn} of {folder}"
            call = {
                "tool_call_id": f"call-{turn}",
                "function_name": "bash",
                "arguments": {"command": f"ls {parts[-1]}"},
            }
            observation = {"results": [{"source_call_id": call["tool_call_id"], "content": output}]}
            steps.append(
                {
                    "step_id": turn + 2,
                    "source": "agent",
                    "message": thought,
                    "tool_calls": [call],
                    "observation": observation,
                }
            )
            cast.append([turn + 0.5, "o", output])
            chat.append(("assistant", f"{thought}\n<tool_call>{json.dumps(call)}</tool_call>"))
            rows.append(
                {
                    "conversations": [{"role": role, "content": text} for role, text in chat],
                    "conversations_sharegpt": [
                        {"from": "human" if role == "user" else "gpt", "value": text} for role, text in chat
                    ],
                    "agent": "scripted",
                    "model": model,
                    "model_provider": "none",
                    "date": "2026-12-01T00:00:00Z",
                    "task": self.path.name,
                    "episode": f"episode-{turn}",
                    "run_id": run,
                    "trial_name": parts[-1],
                    "result": f"{reward_of(passed):.4f}",
                    "reward": reward_of(passed),
                }
            )
            chat.append(("user", output))
        agent = {"name": "scripted", "version": "1", "model_name": model}
        self.write(
            f"{folder}/trajectory.json", json.dumps({"schema_version": "ATIF-v1.6", "agent": agent, "steps": steps})
        )
        self.write(f"{folder}/recording.cast", "".join(json.dumps(event) + "\n" for event in cast)).result(
            folder, passed
        )
        return rows

    def _write_env(self):
        self.write("env/task.toml", '[task]\nname = "example/shop"\n\n[environment]\nnetwork_mode = "no-network"\n')
        self.write("env/instruction.md", INSTRUCTION)
        self.write(
            "env/environment/Dockerfile", f"FROM python:3.12.1@sha256:{'0' * 64}\nWORKDIR /app\nCOPY repo /app\n"
        )
        self.write(f"{REPO}/shop/cart.py", CART).write(f"{REPO}/README.md", "# Shop\n")
        self.write("env/solution/canonical.patch", diff("shop/cart.py", CART, SOLVED_CART))
        self.write("env/solution/solve.sh", "#!/bin/bash\ngit apply /solution/canonical.patch\n", executable=True)
        self.write("env/tests/test_vouchers.py", HIDDEN_TESTS)
        for name, script in {"setup.sh": "true", "run.sh": "exit 1", "test.sh": "bash /tests/run.sh"}.items():
            self.write(f"env/tests/{name}", f"#!/bin/bash\n{script}\n", executable=True)
        return self

    def _write_trajectories(self):
        gold = "trajectories/gold"
        self.traces(gold, self.trial(gold, 3, (UNIT, BEHAVIORAL), "scripted-gold"))
        self.write(f"{gold}/diff.patch", diff("shop/cart.py", CART, SOLVED_CART))
        self.traces(
            RUN, [row for n, passed in enumerate(TRIALS, 1) for row in self.trial(f"{RUN}/trial-{n}", 2, passed)]
        )
        rewards = [reward_of(passed) for passed in TRIALS]
        spread = {"mean": round(statistics.mean(rewards), 4), "std": round(statistics.stdev(rewards), 4)}
        stats = {"model": "scripted-model", "agent": "scripted", "n": len(rewards), "rewards": rewards, **spread}
        self.write(f"{RUN}/stats.json", json.dumps({**stats, "min": min(rewards), "max": max(rewards)}, indent=2))
