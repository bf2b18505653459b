"""The fields that every manifest has."""

from collections.abc import Iterator
from typing import Any

from conformance.generator import Case, link, sign, verify
from conformance.generator.areas._bundles import GOOD, INVALID, MISMATCH, MISSING, NEWER, UNEXPECTED, check
from conformance.generator.trees import swap

PROFILES = "envelope"
FIELDS, TEXT = GOOD.json(), GOOD["manifest.json"].data


def json_cases() -> Iterator[Case]:
    for name, about, text in [
        ("key-twice", "A key is there twice, in two spellings.", swap("}}", '}, "versio\\u006e": "1"}')(TEXT)),
        ("lone-surrogate", "A string is half a surrogate pair.", swap("}}", '}, "note": "\\ud800"}')(TEXT)),
        ("huge-number", "A number is beyond a double.", swap("}}", '}, "note": 1e999}')(TEXT)),
        ("huge-integer", "An integer is beyond a double.", swap("}}", '}, "note": 1' + "0" * 309 + "}")(TEXT)),
        ("nan", "A value is NaN.", swap("}}", '}, "note": NaN}')(TEXT)),
        ("trailing-comma", "A comma ends an object.", swap("}}", "},}")(TEXT)),
    ]:
        yield check(name, "ENV-2", about, sign(GOOD.plus({"manifest.json": text}), claims=FIELDS), INVALID)
    for encoding in ("utf-8", "utf-16-le", "utf-32-be"):
        saved = GOOD.plus({"manifest.json": ("\ufeff" + TEXT.decode()).encode(encoding)})
        yield check(f"bom-{encoding}", "ENV-2", f"The manifest is {encoding} with a byte-order mark.", sign(saved))
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        saved = GOOD.plus({"manifest.json": TEXT.decode().encode(encoding)})
        yield check(f"unmarked-{encoding}", "ENV-2", f"The manifest is {encoding} with no mark.", sign(saved))
    tiny = GOOD.replaced("manifest.json", "}}", '}, "note": 1e-999}')
    yield check("tiny-number", "ENV-2", "A number rounds to zero.", sign(tiny))


def field_cases() -> Iterator[Case]:
    yield check("absent", "ENV-3", "No manifest was signed.", sign(GOOD.minus("manifest.json"), claims=FIELDS),
                "layout.missing")  # fmt: skip
    linked = GOOD.moved("manifest.json", "copy").plus({"manifest.json": link("copy")})
    yield check("listed-as-link", "ENV-3", "The manifest was signed as a link.", sign(linked, claims=FIELDS),
                "layout.missing")  # fmt: skip
    yield check("not-listed", "ENV-3 ENV-31", "The manifest is there, but was not signed.",
                sign(GOOD.minus("manifest.json"), claims=FIELDS).plus({"manifest.json": TEXT}), UNEXPECTED,
                tolerated="layout.missing")  # fmt: skip
    yield check("listed-but-absent", "ENV-3 ENV-31", "The signed manifest is absent.", GOOD.minus("manifest.json"),
                MISSING, at={MISSING: "manifest.json"})  # fmt: skip
    yield check("not-white-space", "ENV-4", "U+200B and U+FEFF are no Unicode white space.",
                sign(GOOD.declaring(version="\u200b", producer="\ufeff")))  # fmt: skip
    yield check("exclude-not-judged", "ENV-16", "A verifier does not parse the patterns.",
                sign(GOOD.declaring(exclude=["a\\", "!", "[z-a]"])))  # fmt: skip
    yield check("exclude-not-strings", "ENV-16", "A pattern is a number.", sign(GOOD.declaring(exclude=[1])), INVALID)
    yield check("array", "ENV-4", "The manifest is an array.",
                sign(GOOD.plus({"manifest.json": [FIELDS]}), claims=FIELDS), INVALID)  # fmt: skip
    rows: list[tuple[str, str, dict[str, Any]]] = [
        ("no-producer", "There is no producer.", {"producer": ...}),
        ("blank-version", "The version is a space.", {"version": " "}),
        ("blank-producer", "The producer is unusual white space.", {"producer": "\x1f\x85\xa0\u2028\u3000"}),
        ("numeric-version", "The version is a number.", {"version": 1}),
        ("no-licence", "The source has no licence.", {"source": {"name": "x"}}),
        ("id-with-slash", "The id holds a slash.", {"id": "a/b"}),
        ("id-too-long", "The id has 201 characters.", {"id": "a" * 201}),
        ("null-exclude", "exclude is null.", {"exclude": None}),
        ("rights-not-boolean", "rights.exclusive is text.", {"rights": {"exclusive": "yes"}}),
        ("supersedes-no-id", "supersedes is no bundle id.", {"supersedes": "example"}),
    ]
    for name, about, fields in rows:
        bent = sign(GOOD.declaring(**fields), claims=FIELDS)
        yield check(name, "ENV-4", about, bent, INVALID, tolerated=MISMATCH)
    full = GOOD.declaring(
        source={"license": "MIT", "name": "shop", "commit": "abc", "visibility": "private"},
        rights={"uses": ["training"], "exclusive": False},
        review_policy="none",
        contamination="unknown",
        title=None,
        supersedes="sha256:" + "0" * 64,
        vendor_field={"any": [1.5]},
    )
    yield check("every-field", "ENV-4 ENV-20", "Optional, null and unknown fields.", sign(full))
    yield check("unknown-format", "ENV-5", "The format is files/2.", sign(GOOD.declaring(format="files/2")), NEWER)


def content_cases() -> Iterator[Case]:
    loose = sign(GOOD.declaring(source={"license": "all rights reserved"}))
    yield verify("licence-not-spdx", "ENV-6", "The licence is prose.", loose, INVALID, profiles="content")
    yield check("licence-not-judged", "ENV-6", "A check of integrity lets that licence pass.", loose)
    yield verify("looks-like-task", "ENV-7", "A files/1 bundle holds env/task.toml.",
                 sign(GOOD.plus({"env/task.toml": ""})), warnings="layout.looks-like-task evidence.absent",
                 verdict="incomplete", profiles="content")  # fmt: skip
    yield verify("looks-like-pack", "ENV-7", "A files/1 bundle holds a task in tasks/.",
                 sign(GOOD.plus({"tasks/a/env/instruction.md": ""})), warnings="evidence.absent",
                 verdict="incomplete", profiles="content")  # fmt: skip
    yield verify("another-task-toml", "ENV-7", "A task.toml alone is no task.", sign(GOOD.plus({"task.toml": ""})),
                 warnings="layout.looks-like-task", profiles="content")  # fmt: skip
