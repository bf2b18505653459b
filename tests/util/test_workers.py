"""In a new interpreter, as one with other threads would never fork."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, threading, time
from bundlekit._util.workers import run_in_fork

parent = os.getpid()

def dies_in_a_fork():
    return "redone" if os.getpid() == parent else os._exit(9)

with run_in_fork(os.getpid) as result:
    assert result() != parent
with run_in_fork(dies_in_a_fork) as result:
    assert result() == "redone"
try:
    with run_in_fork(lambda: 1 / 0) as result:
        result()
except ZeroDivisionError:
    print("raised")
with run_in_fork(lambda: time.sleep(600)):
    pass
try:
    os.wait()
except ChildProcessError:
    print("none left")
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
with run_in_fork(os.getpid) as result:
    assert result() == parent
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_work_beside_gives_its_result_or_its_error_and_leaves_no_process():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120, check=False)
    assert (done.stdout, done.stderr) == ("raised\nnone left\n", "")
