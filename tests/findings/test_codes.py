import pytest

import bundlekit
from bundlekit._findings.codes import CODES
from bundlekit._findings.findings import Code, is_waived
from bundlekit._policy.policy import read_policy
from bundlekit._report.public_form import public_form
from bundlekit._report.report import Assessment
from tools.generate import findings_page

NEW = Code("layout.no-changelog", "error", "The task has no changelog.", "Add one.")


@pytest.fixture
def new_code(monkeypatch):
    monkeypatch.setattr(CODES, "data", dict(CODES))
    CODES.add([NEW])


def test_a_code_in_a_checks_own_file_is_explained(new_code):
    assert bundlekit.explain(NEW.code).codes == [NEW]
    assert f"`{NEW.code}`" in findings_page()


def test_a_policy_can_waive_a_code_in_a_checks_own_file(new_code, tmp_path):
    (tmp_path / "policy.toml").write_text(f'[severity]\n"{NEW.code}" = "note"\n')
    [finding] = read_policy(tmp_path / "policy.toml").regraded([NEW.at("README.md", "It quotes a hidden test.")])
    report = Assessment("verify", None, findings=[finding]).conclude()
    assert report.headline == "pass, findings waived by the policy"
    [public] = public_form(report, ["env/tests"]).findings
    assert is_waived(public) and public.message == NEW.meaning


def test_a_code_cannot_be_defined_twice(new_code):
    with pytest.raises(ValueError, match="defined twice"):
        CODES.add([Code("tree.file-modified", "note", "Harmless.", "Ignore it.")])


def test_a_message_that_claims_a_waiver_is_none():
    finding = CODES["layout.open-network"].at("env/task.toml", "The policy waives this error.")
    assert Assessment("verify", None, findings=[finding]).conclude().headline == "pass"
