"""A small Harbor task for the container runner, and a look at what the engine holds."""

import os
import time

import bundlekit
from tests.gates.graded import Graded
from tests.interop.harbor_tasks import PYTHON
from tests.interop.support import run
from tests.support import Outcome

TEST = "#!/bin/bash\nbash /tests/run.sh | tee -a /dev/stderr | sed -n 's/^REWARD: //p' > /logs/verifier/reward.txt\n"


class Boxed(Graded):
    @classmethod
    def example(cls, path, key):
        return super().example(path, key).building().write("env/tests/test.sh", TEST)

    def building(self, *lines):
        return self.write(
            "env/environment/Dockerfile", "\n".join([f"FROM {PYTHON}", "WORKDIR /app", "COPY repo .", *lines])
        )

    def bare(self, solve="echo 42 > /app/answer", check='[ "$(cat /app/answer)" = 42 ]', *lines):
        """With no repo and no patch, as most public tasks are."""
        self.remove("env/environment/repo").remove("env/solution/canonical.patch").remove("env/tests/run.sh")
        self.write("env/environment/Dockerfile", "\n".join([f"FROM {PYTHON}", "WORKDIR /app", *lines]))
        self.write("env/tests/test.sh", f"#!/bin/bash\n{check}\necho $((! $?)) > /logs/verifier/reward.txt\n")
        return self.write("env/solution/solve.sh", f"#!/bin/bash\n{solve}\n").declare(reward={"kind": "opaque"})

    def record(self, **options):
        return Outcome(bundlekit.record(self.path, **{"runner": "container", **options}))

    def replay(self, **options):
        return Outcome(bundlekit.replay(self.path, **{"trust": self.key.public, **options}))


def left_by(client, process=None):
    """The containers and images that a process made, and the steps of its builds."""
    # A step is known by its history, so that a label which the engine has lost cannot hide it.
    steps = [
        run(client, "history", "--no-trunc", "--format", "{{.CreatedBy}}", image, check=False).stdout
        for image in _listed(client, "images", "--quiet", "--filter", "dangling=true")
    ]
    return in_use_by(client, process) + _of(process, steps)


def in_use_by(client, process=None):
    """The containers and the finished images of a process."""
    containers = _listed(client, "ps", "--all", "--format", "{{.Names}}")
    return _of(process, containers + _listed(client, "images", "--format", "{{.Repository}}"))


def _of(process, names):
    return [name for name in names if f"-{process or os.getpid()}-" in name]


def _listed(*command):
    """Podman fails to list while another test removes an image."""
    for attempt in range(30):
        if (done := run(*command, check=False)).returncode == 0:
            break
        time.sleep(attempt / 10)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
