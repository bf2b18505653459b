import threading
from concurrent.futures import ThreadPoolExecutor

from bundlekit._util.workers import cached_property


def test_no_lock_is_held_while_a_value_is_computed():
    both_inside = threading.Barrier(2, timeout=60)

    class Slow:
        @cached_property
        def value(self):
            return both_inside.wait()

    instances = [Slow(), Slow()]
    with ThreadPoolExecutor(2) as pool:
        values = list(pool.map(lambda each: each.value, instances))
    assert sorted(values) == [0, 1]
    assert [each.value for each in instances] == values
