import base64
import random

import pytest

from bundlekit._audit import base64_runs

FORMS = {
    "source map": lambda data: b"//# sourceMappingURL=data:application/json;base64," + base64.b64encode(data) + b"\n",
    "named after": lambda data: b"echo " + base64.b64encode(data) + b" | base64 -d\n",
    "wrapped": lambda data: b"base64 -d <<EOF\n" + base64.encodebytes(data) + b"EOF\n",
    "CRLF": lambda data: b"base64 -d <<EOF\r\n" + base64.encodebytes(data).replace(b"\n", b"\r\n") + b"EOF\r\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_all_of_a_run_is_decoded_wherever_windows_cut_it(form, monkeypatch):
    monkeypatch.setattr(base64_runs, "WINDOW", 4000)
    monkeypatch.setattr(base64_runs, "_MARGIN", 500)
    chance = random.Random(1)
    for _ in range(200):
        contents = [chance.randbytes(chance.choice([100, 400, 800, 3000, 12_000]) + chance.randrange(99)) for _ in "ab"]
        text = b"".join(b"x = 1;\n" * chance.randrange(700) + FORMS[form](content) for content in contents)
        decoded = b"".join(run for _, runs in base64_runs.windows_with_base64([text]) for run in runs)
        for content in contents:
            assert all(content[at : at + 100] in decoded for at in range(0, len(content) - 99, 50))
