import io

import pytest

from bundlekit._task.test_results import parse_junit


@pytest.mark.parametrize(
    ("attributes", "status"),
    [
        ('status="run" result="completed"', "passed"),
        ('status="run" result="skipped"', "skipped"),
        ('status="notrun" result="suppressed"', "skipped"),
        ('status="SKIPPED"', "skipped"),
        ('status="fail"', "failed"),
        ('status="error" result="skipped"', "failed"),
    ],
)
def test_an_outcome_given_in_attributes_alone(attributes, status):
    report = f'<testsuite><testcase name="a" {attributes}/></testsuite>'
    assert parse_junit(io.BytesIO(report.encode())).by_name == {"a": status}
