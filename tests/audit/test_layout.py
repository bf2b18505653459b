import pytest

from bundlekit import Limits
from tests.support.tasks import REPO, RUN

TOML = "env/task.toml"
DOCKERFILE = "env/environment/Dockerfile"
CLOSED = '[environment]\nnetwork_mode = "no-network"\n'
STEPS = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'


def layout(task, **options):
    """What the layout's rules find, as (severity, code, path)."""
    findings = task.lint(**options).report.findings
    return {(each.severity, each.code, each.path) for each in findings if each.code.startswith("layout.")}


def test_a_whole_task_has_no_finding(task):
    assert layout(task) == set()


@pytest.mark.parametrize("path", [TOML, "env/instruction.md", "qa-evidence/renamed", "env/environment", "env", RUN])
def test_a_required_or_declared_part_is_missing(task, path):
    outcome = task.remove(path).sealed().verify()
    assert "layout.missing" in outcome.errors
    assert path in outcome.paths("layout.missing")


def test_a_name_in_the_wrong_case_is_pointed_out(task):
    assert "only Instruction.md" in task.rename("env/instruction.md", "env/Instruction.md").lint().said(
        "layout.missing"
    )


@pytest.mark.parametrize(
    ("folder", "line"), [("qa-evidence/extra", '"extra": "KIND"'), ("trajectories/extra", '"extra": {"model"')]
)
def test_an_undeclared_folder(task, folder, line):
    outcome = task.result(folder, (1, 1)).sealed().verify()
    assert outcome.errors == {"layout.invalid"}
    assert line in outcome.said("layout.invalid")


def test_other_files_are_allowed(task):
    assert layout(task.write("qa-evidence/notes.md", "x").write("history/log.txt", "x")) == set()


@pytest.mark.parametrize(
    "path",
    [
        "env",
        REPO,
        "env/tests",
        "env/instruction.md",
        "qa-evidence",
        "qa-evidence/nop",
        "trajectories/gold",
        f"{RUN}/trial-1",
    ],
)
def test_a_link_cannot_stand_for_a_part(task, path):
    moved = "moved" if path == "env" else "env/moved"
    task.rename(path, moved).link(path, "../" * path.count("/") + moved)
    assert ("error", "layout.invalid", path) in layout(task)


@pytest.mark.parametrize("path", ["README.md", "trajectories/gold/diff.patch", "env/solution/solve.sh", DOCKERFILE])
def test_a_usual_part_is_absent(task, path):
    assert layout(task.remove(path)) == {("warning", "layout.missing", path)}


def test_an_absence_in_every_trial_is_one_warning(task):
    for number in (1, 2, 3):
        task.remove(f"{RUN}/trial-{number}/recording.cast")
    assert len(layout(task)) == 1
    assert "3 of 3 trials" in task.lint().said("layout.missing")


def test_test_sh_is_required_unless_there_is_a_run_sh(task):
    assert layout(task.remove("env/tests/test.sh")) == {("warning", "layout.missing", "env/tests/test.sh")}
    assert task.remove("env/tests/run.sh").sealed().verify().errors == {"layout.missing"}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("\ufeff" + CLOSED, "BOM"),
        (CLOSED.encode("utf-16"), "UTF-8"),
        ("[task\n", "not TOML"),
        ("a = " + "[" * 5000, "nested"),
        ("version = 1.0", "quotes"),
        ("```toml\n", "Markdown"),
        ('source =\xa0"a"', "no-break space"),
        ('artifacts = ["../a"]', "artifacts"),
        ('artifacts = [{source = "/a", destination = "/b"}]', "relative"),
        ('artifacts = [{source = "/a", destination = "manifest.json"}]', "manifest.json"),
        ('artifacts = [{source = "a", service = "db"}]', "absolute"),
        ('[verifier]\ncollect = [{command = "a", service = "my db"}]', "service"),
        ('[environment.healthcheck]\ncommand = "a"\ninterval_sec = "5s"', "interval_sec"),
        ('[environment]\nmcp_servers = [{name = "a", url = "b", args = "-v"}]', "args"),
        ("[agent]\nallowed_hosts = []", "allowlist"),
        ('[environment]\nallow_internet = "maybe"', "true or false"),
        ("[verifier]\ncollect = [{}]", "command"),
        ('[task]\nname = "shop"', "org/name"),
        ('[verifier]\ntimeout_sec = "long"', "verifier.timeout_sec"),
        ('[environment]\nmemory = "2GB"', '"2G"'),
        ('[environment]\nmemory = "2G"\nmemory_mb = 1', "disagree"),
        ('[environment]\nnetwork_mode = "none"', "network_mode"),
        ('[agent]\nallowed_hosts = ["example.org"]', "allowlist"),
        ('[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["https://example.org"]', "URLs"),
        ('[[steps]]\nname = "../up"', "folder name"),
        ('[[steps]]\nname = "a"\n[[steps]]\nname = "A"', "same"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_task_toml_that_harbor_refuses(task, content, said):
    outcome = task.write(TOML, content).sealed().verify()
    assert outcome.errors == {"layout.invalid"}
    assert said in outcome.said("layout.invalid")


@pytest.mark.parametrize(
    "content",
    [
        'version = "1.0"\r\nours = 1\r\n[environment]\r\nmemory = "2G"\r\nallow_internet = false\r\nos = "Linux"\r\n',
        '[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["*.example.org", "192.0.2.0/24"]\ntimeout_sec = "9"',
        '[environment]\nallow_internet = "no"',
        CLOSED + '[verifier]\nnetwork_mode = "public"\nenv = {PRICE = "$5"}',
    ],
)
def test_a_task_toml_that_harbor_accepts(task, content):
    assert layout(task.write(TOML, content)) == set()


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("env/instruction.md", " \n"),
        ("env/instruction.md", b"caf\xe9"),
        (DOCKERFILE, "RUN true\n"),
        ("env/tests/.harborignore", "*.sh\n"),
    ],
)
def test_a_file_that_harbor_cannot_use(task, path, content):
    assert layout(task.write(path, content)) == {("error", "layout.invalid", path)}


def test_links_among_the_tests_stay_in_env(task):
    assert layout(task.remove("env/tests/test.sh").link("env/tests/test.sh", "run.sh")) == set()
    assert layout(task.link("env/tests/out", "../../README.md")) == {("error", "layout.invalid", "env/tests/out")}


def test_a_huge_task_toml_is_refused(task):
    outcome = task.write(TOML, "#" * 9000).lint(limits=Limits(max_document_size=8000))
    assert TOML in outcome.paths("limit.exceeded")


def test_each_step_needs_an_instruction_and_a_grader(task):
    task.write(TOML, CLOSED + STEPS).rename("env/instruction.md", "env/steps/one/instruction.md")
    assert layout(task) == {("error", "layout.missing", "env/steps/two/instruction.md")}
    assert layout(task.write("env/steps/two/instruction.md", "Go on.")) == set()
    task.rename("env/tests", "env/steps/one/tests")
    assert layout(task) == {("error", "layout.missing", "env/steps/two/tests/test.sh")}


def test_a_prebuilt_image_needs_no_environment(task):
    task.remove("env/environment").write(TOML, CLOSED + 'docker_image = "node:20.18.1"')
    assert layout(task) == {("warning", "layout.missing", REPO)}


def test_a_verifier_image_needs_no_test_sh(task):
    task.remove("env/tests").write(TOML, CLOSED + '[verifier.environment]\ndocker_image = "grader:1.0.0"')
    assert layout(task) == set()


def test_a_windows_task_has_batch_files(task):
    task.remove("env/tests/run.sh").write(TOML, CLOSED + 'os = "windows"').write("env/solution/solve.bat", "rem")
    assert layout(task) == {("error", "layout.missing", "env/tests/test.bat")}
    assert layout(task.write("env/tests/test.bat", "rem")) == set()


@pytest.mark.parametrize(
    ("path", "content", "code"),
    [
        (DOCKERFILE, "FROM node:20\n", "unpinned-image"),
        (TOML, CLOSED + 'docker_image = "node"', "unpinned-image"),
        ("env/environment/docker-compose.yaml", "services:\n  db:\n    image: redis\n", "unpinned-image"),
        (TOML, "", "open-network"),
        (TOML, CLOSED + '[agent]\nnetwork_mode = "public"', "open-network"),
        (TOML, CLOSED + '[verifier.env]\nKEY = "${API_KEY:-none}"', "host-variable"),
        ("env/environment/docker-compose.yaml", "services:\n  main:\n    user: ${USER}\n", "host-variable"),
    ],
)
def test_dependence_on_the_outside_is_a_warning(task, path, content, code):
    assert layout(task.write(path, content)) == {("warning", f"layout.{code}", path)}


def test_the_images_of_services_count_but_not_the_repos_own(task):
    service = "env/environment/api/Dockerfile"
    task.write("env/environment/docker-compose.yaml", "services: {api: {build: api}}\n")
    task.write(service, "FROM node\n").write(f"{REPO}/Dockerfile", "FROM node\n")
    assert layout(task) == {("warning", "layout.unpinned-image", service)}


@pytest.mark.parametrize("name", ["verifier-run.log", "reward.txt", "change.patch"])
def test_a_declared_gate_lacks_a_file(task, name):
    path = f"qa-evidence/renamed/{name}"
    assert layout(task.remove(path)) == {("error", "layout.missing", path)}


def test_an_absent_solution_patch_is_a_warning(task):
    path = "env/solution/canonical.patch"
    assert layout(task.remove(path)) == {("warning", "layout.missing", path)}


def test_allowed_hosts_makes_harbor_ignore_allow_internet(task):
    task.write(TOML, "[environment]\nallow_internet = false\nallowed_hosts = []")
    assert task.sealed().verify().paths("layout.open-network") == {TOML}
