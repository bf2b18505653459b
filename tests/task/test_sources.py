from hashlib import sha256

from bundlekit._task.harbor_steps import TEST_SHIM
from bundlekit._task.sources import STOCK_DIGESTS, STOCK_GRADER


def test_the_grader_and_the_shim_of_today_are_known():
    assert {sha256(each).hexdigest() for each in (STOCK_GRADER.read_bytes(), TEST_SHIM.encode())} <= STOCK_DIGESTS
