import pytest
from hypothesis import given
from hypothesis import strategies as st

from bundlekit._task.dockerfile import is_pinned, parse_dockerfile


@pytest.mark.parametrize(
    ("text", "images", "workdir"),
    [
        ("FROM scratch\n", [], None),
        ("\ufeff# note\r\nfrom --platform=linux/amd64 \\\r\n # why\r\n node:20\r\nworkdir /a\r\n", ["node:20"], "/a"),
        ("FROM go AS Build\nWORKDIR /src\nFROM build\nWORKDIR app\n", ["go"], "/src/app"),
        ("FROM go AS build\nWORKDIR /src\nFROM alpine\nCOPY --from=build /a /b\n", ["go", "alpine"], None),
        ('ARG V="3.12.1"\nARG BASE=python:$V\nFROM ${BASE}-slim\n', ["python:3.12.1-slim"], None),
        ("ARG V\nFROM node:${V:-20}\nFROM $OTHER\n", ["node:20", "$OTHER"], None),
        ("FROM a\nRUN python <<'END'\nfrom os import path\nEND\nENV H=/app\nWORKDIR $H\n", ["a"], "/app"),
        ("FROM a\nRUN cat << EOF > x.py\n  EOF\nfrom os import path\nEOF\nFROM b\n", ["a", "b"], None),
        ("FROM a\nRUN <<-END-1\nfrom os import path\n\tEND-1\nFROM b\n", ["a", "b"], None),
        ('FROM a\nRUN echo "cat <<EOF" > x\nRUN echo \\\\\nFROM b\n', ["a", "b"], None),
        ("FROM\\\n  a\nENV H /app\nWORKDIR $H\n", ["a"], "/app"),
        ("ARG A=/x B=y\nFROM a\nARG A B\nWORKDIR $A/$B\n", ["a"], "/x/y"),
        ("FROM a AS s\nENV H=/x\nFROM s\nENV H=/y\nFROM s\nWORKDIR $H\n", ["a"], "/x"),
        ("FROM a\nFROM b\nCOPY --from=0 /x /x\nCOPY --from=nginx /y /y\n", ["a", "b", "nginx"], None),
        ("# escape=`\nFROM `\n a\nRUN dir C:\\\nFROM b\n", ["a", "b"], None),
        (" #\fescape = `\nFROM a\nRUN dir C:\\\nFROM b\n", ["a", "b"], None),
        ("FROM a\nRUN echo \\\f\nFROM b\n", ["a", "b"], None),
        ("FROM a\nRUN --mount=type=bind,\"from=b\" --mount='target=/x y',fr\\om=c true\n", ["a", "b", "c"], None),
        ("FROM a\nRUN echo $((1 << 4))\nFROM b\n", ["a", "b"], None),
        ("FROM a\nCOPY --from=example.org/uv:latest /uv /bin/\nWORKDIR $HOME\n", ["a", "example.org/uv:latest"], None),
    ],
)
def test_images_and_workdir(text, images, workdir):
    parsed = parse_dockerfile(text.encode())
    assert (parsed.images, parsed.workdir) == (images, workdir)


@pytest.mark.parametrize(
    "image", ["node:20.18.1-bookworm", "ubuntu:24.04", "debian:bookworm-20241202", "a:v1.2.3", f"a@sha256:{'0' * 64}"]
)
def test_pinned(image):
    assert is_pinned(image)


@pytest.mark.parametrize(
    "image", ["node", "node:latest", "node:20", "python:3.12-slim", "host:5000/a", "$BASE", "a:3-alpine3.20.1"]
)
def test_unpinned(image):
    assert not is_pinned(image)


def test_values_that_double_stay_small():
    parsed = parse_dockerfile(b"ARG A=aa\n" + b"ARG A=$A$A\n" * 100 + b"FROM $A\n")
    assert parsed.images == ["a" * 1024]


@given(st.lists(st.sampled_from(["FROM", "ARG", "WORKDIR", "RUN", " ", "\n", "\\", "${", "}", "a", "=", "<<a", "AS"])))
def test_any_text_is_read(words):
    assert len(parse_dockerfile("".join(words).encode()).stages) <= words.count("FROM")
