"""The verdict on a repo: its own code counts, and common code does not."""

import html
import json
import random

import pytest

import bundlekit
from tests.dedup.samples import jsonl, parquet, write

SHAPES = (
    "    {0} = {{{1}: {2}, {3}: {0}}}\n",
    "    try:\n        {0}({1})\n    except {2}:\n        raise {3}\n",
    "    {0} = await {1}.{2}({3}={0})\n",
    "    yield {0} if {1} else {2}({3})\n",
    "    {0} = lambda {1}: {2} % {3}\n",
    "    {0}({1}({2}), *{3})\n",
    "    {0} = {1}({2}, {3})\n",
    "    if {0} > {1}.{2}:\n        return {3}\n",
    "    for {0} in {1}[{2}]:\n        {3}.append({0})\n",
    "    {0}.{1} = [{2}, {3}]\n",
    "    while not {0}({1}) and {2}:\n        {3} += 1\n",
    "    {0}[{1}] = {2} * {3}()\n",
)
KIT_HEAD = """import * as React from "react"
import { cn } from "@/lib/utils"
function Part({ className, ...props }: React.ComponentProps<"div">) {
"""


def program(seed, statements=40, names=None):
    """Its shape depends on `seed` alone."""
    shapes, words = random.Random(f"{seed}"), random.Random(f"{seed} {names}")
    lines = (shapes.choice(SHAPES).format(*(f"n{words.randrange(10**8)}" for _ in range(4))) for _ in range(statements))
    return "".join(lines)


def app(name, files=40, folder="src"):
    return {f"{folder}/{name}_{number}.py": program((name, number)) for number in range(files)}


SHOP, BLOG = app("shop"), app("blog")
COMMON = {
    "ui-kit": {f"components/ui/part{n}.tsx": KIT_HEAD + program(("kit", n)) for n in range(12)},
    "vendored": {f"static/vendor/{n}.js": f"/*! Lib v1.2.{n} | MIT */\n" + program(("lib", n)) for n in range(12)},
    "migration": {f"db/migrate/{n}.rb": "class A < ActiveRecord::Migration\n" + program(("db", n)) for n in range(8)},
    "generated": {f"api/{n}.pb.go": "// Code generated. DO NOT EDIT.\n" + program(("pb", n)) for n in range(8)},
}
ALL_COMMON = {path: text for files in COMMON.values() for path, text in files.items()}


def folder(root, files):
    for path, text in files.items():
        write(root / path, text)
    return root


def stored(root, form, repos):
    rows = [{"repo_name": repo, "path": path, "content": text} for repo in repos for path, text in repos[repo].items()]
    if form == "folders":
        readmes = {f"{repo}/README.md": "# A project\n" for repo in repos}
        return folder(root / form, readmes | {f"{row['repo_name']}/{row['path']}": row["content"] for row in rows})
    if form == "columns":
        return write(root / "columns.parquet", parquet({key: [row[key] for row in rows] for key in rows[0]}))
    return write(root / "text.jsonl", jsonl({"text": row["content"]} for row in rows))


@pytest.fixture(params=["columns", "folders", "text", "columns+index", "text+index", "text+fingerprint"])
def judge(request, tmp_path):
    """Every form of the corpus and of the repo must give the same verdict."""
    form, _, stand_in = request.param.partition("+")

    def run(files, repos, **options):
        ours, theirs = folder(tmp_path / "repo", files), stored(tmp_path, form, repos)
        if stand_in == "index":
            bundlekit.index(theirs, theirs := tmp_path / "index", jobs=1)
        elif stand_in:
            bundlekit.fingerprint(ours, ours := tmp_path / "repo.fp")
        return bundlekit.dedup(ours, against=theirs, jobs=1, **options)

    run.names_repos = form != "text"
    return run


@pytest.fixture
def direct(tmp_path):
    return lambda files, repos, **options: bundlekit.dedup(
        folder(tmp_path / "repo", files), against=stored(tmp_path, "columns", repos), jobs=1, **options
    )


def some(files, count):
    return dict(list(files.items())[:count])


def test_an_application_that_shares_only_common_code_passes(judge):
    report = judge(BLOG | ALL_COMMON, {"acme/shop": SHOP | ALL_COMMON})
    assert (report.verdict, report.matches, report.overlap.sources) == ("pass", [], [])
    reasons = [each.reason for each in report.overlap.apart]
    assert {reason: reasons.count(reason) for reason in reasons} == {kind: len(COMMON[kind]) for kind in COMMON}
    assert report.overlap.found["repo"].of_files == len(BLOG)


def test_a_copy_fails_and_names_its_source(judge):
    report = judge(some(SHOP, 12) | app("new", 100) | ALL_COMMON, {"acme/blog": BLOG, "acme/shop": SHOP | ALL_COMMON})
    name = "acme/shop" if judge.names_repos else "the corpus"
    assert report.verdict == "fail"
    assert report.findings[0].message.startswith(f"12 of your 112 source files match {name}")
    [source] = report.overlap.sources
    assert (source.repo or "the corpus", source.found.files, source.common_files) == (name, 12, len(ALL_COMMON))


def test_one_file_of_many_is_a_warning_that_names_its_source(judge):
    report = judge(BLOG | some(SHOP, 1), {"acme/shop": SHOP})
    assert (report.verdict, {each.severity for each in (*report.findings, *report.matches)}) == ("pass", {"warning"})
    assert ("acme/shop" if judge.names_repos else "text.jsonl, row 0") in report.findings[0].message


DISGUISES = {
    "under vendor": lambda path, text: (f"vendor/{path}", text),
    "as a kit": lambda path, text: (f"components/ui/{path}.tsx", KIT_HEAD + text),
    "as generated": lambda path, text: (path, "// Code generated. DO NOT EDIT.\n" + text),
    "as text": lambda path, text: (f"docs/{path}.md", f"```\n{text}```\n"),
    "behind a library": lambda path, text: (path, "".join(COMMON["vendored"].values()) + text),
    "in padded files": lambda path, text: (path, text + program(path, 400)),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_vendor_gains_nothing_by_moving_or_padding(judge, disguise):
    files = dict(DISGUISES[disguise](*file) for file in some(SHOP, 12).items())
    report = judge(files | app("padding", 150), {"acme/shop": SHOP, "acme/site": ALL_COMMON})
    assert report.verdict == "fail"


def test_joined_files_count_across_documents(judge):
    files = {"all.py": "".join(some(SHOP, 30).values()), "main.py": program("own", 3)}
    report = judge(files, {f"owner/repo{number}": dict([file]) for number, file in enumerate(SHOP.items())})
    assert report.verdict == "fail" and report.overlap.found["repo"].by_bytes > 0.96
    assert report.matches[0].containment < 0.1 < 0.96 < report.matches[0].coverage


def test_joined_files_fail_in_a_padded_repo(judge):
    files = {"all.py": "".join(some(SHOP, 12).values())} | app("padding", 150)
    assert judge(files, {"acme/shop": SHOP}).verdict == "fail"


def test_a_part_of_every_file_from_as_many_repos_fails(judge):
    parts = {f"{number}.py": program(number, 12) for number in range(20)}
    files = {path: text + program(path, 18) for path, text in parts.items()}
    report = judge(files, {f"owner/{path}": {path: text} for path, text in parts.items()})
    assert report.verdict == "fail" and 0.3 < report.overlap.found["repo"].by_bytes < 0.45


def test_a_few_files_from_each_of_a_few_repos_pass(direct):
    repos = {f"acme/{number}": app(number, 3) for number in range(4)}
    report = direct(app("new", 200) | {path: text for each in repos.values() for path, text in each.items()}, repos)
    assert (report.verdict, [source.found.files for source in report.overlap.sources]) == ("pass", [3] * 4)


def test_many_files_from_many_repos_fail(direct):
    repos = {f"acme/{number}": app(number, 2) for number in range(20)}
    report = direct(app("new", 300) | {path: text for each in repos.values() for path, text in each.items()}, repos)
    assert report.verdict == "fail"


def test_one_file_repeated_counts_once(direct):
    copies = {f"plugins/{number}/base.py": SHOP["src/shop_0.py"] + f"x = {number}\n" for number in range(10)}
    assert direct(app("new", 100) | copies, {"acme/shop": SHOP}).verdict == "pass"


def test_a_renamed_copy_fails_by_default(judge):
    renamed = {f"lib/{number}.py": program(("shop", number), names="other") for number in range(12)}
    report = judge(renamed | app("new", 100), {"acme/shop": SHOP})
    assert report.verdict == "fail" and all(match.renamed for match in report.matches)


def test_what_is_not_sought_is_named(direct):
    renamed = {f"lib/{number}.py": program(("shop", number), names="other") for number in range(12)}
    report = direct(renamed, {"acme/shop": SHOP}, renamed=False)
    [check] = [check for check in report.checks if check.name == "rewrites"]
    assert (report.verdict, check.status) == ("pass", "skipped")
    assert all(word in check.detail for word in ("renamed", "paraphrases", "token ids"))


def test_short_files_of_the_same_shape_count_for_nothing(direct):
    ours, theirs = ({f"{n}.py": program(n, 6, names) for n in range(30)} for names in ("ours", "theirs"))
    report = direct(ours, {"acme/shop": theirs})
    assert report.verdict == "pass" and any(match.coverage == 0 for match in report.matches)


def test_files_of_one_pattern_are_no_renamed_copy(direct):
    ours, theirs = ({f"{n}.py": program("pattern", 40, (side, n)) for n in range(30)} for side in ("ours", "theirs"))
    report = direct(ours, {"acme/shop": theirs})
    assert (report.verdict, report.overlap.found["repo"].files) == ("pass", 1)


def held_as(form):
    if form == "grep":
        lines = (f"{path}:{n}:{line}" for path, text in SHOP.items() for n, line in enumerate(text.splitlines(), 1))
        return ["\n".join(lines)]
    if form == "html":
        spans = (
            "".join(f'<span class="n">{html.escape(word)}</span> ' for word in text.split(" "))
            for text in SHOP.values()
        )
        return [f"<html><pre>{each}</pre></html>" for each in spans]
    if form == "joined":
        return ['{\n  "lockfileVersion": 3\n}\n/*! Lib v1.2.3 | MIT */\n' + "\n".join(SHOP.values())]
    return [text[start : start + 1000] for text in SHOP.values() for start in range(0, len(text), 1000)]


@pytest.mark.parametrize("form", ["grep", "html", "joined", "chunks"])
def test_a_repo_fails_in_whatever_form_the_corpus_holds_it(judge, form):
    documents = {f"dump/{number}.txt": text for number, text in enumerate(held_as(form))}
    report = judge(SHOP | app("padding", 200), {"acme/pages": documents})
    assert (report.verdict, report.overlap.found["repo"].files) == ("fail", len(SHOP))


def test_a_library_that_the_corpus_only_vendors_is_still_found(direct):
    vendored = {f"venv/site-packages/{path}": text for path, text in some(SHOP, 10).items()}
    assert direct(some(SHOP, 10) | app("tests", 25), {"acme/site": vendored}).verdict == "fail"


def test_without_paths_a_repo_of_vendored_code_is_not_judged(tmp_path):
    bundlekit.fingerprint(folder(tmp_path / "repo", SHOP | some(BLOG, 5)), tmp_path / "repo.fp")
    corpus = stored(tmp_path, "columns", {"acme/site": {f"vendor/{path}": text for path, text in SHOP.items()}})
    report = bundlekit.dedup(tmp_path / "repo.fp", against=corpus)
    assert (report.verdict, report.findings[0].code) == ("incomplete", "dedup.not-scanned")


def test_a_repo_of_configuration_is_its_own_code(judge):
    charts = {f"charts/{number}.yaml": program(("chart", number)) for number in range(20)}
    assert judge(charts | some(BLOG, 3), {"acme/charts": charts}).verdict == "fail"


def test_images_do_not_thin_out_the_share(direct):
    images = {f"{number}.png": b"\0\1\2" * 20_000 + bytes([number]) for number in range(30)}
    share = (report := direct(some(SHOP, 2) | some(BLOG, 2) | images, {"acme/shop": SHOP})).overlap.found["repo"]
    assert (report.verdict, share.files, share.of_files) == ("fail", 2, 4)


@pytest.mark.parametrize(
    ("copied", "rules", "verdict"),
    [
        (1, "", "pass"),
        (1, "repo = 0", "fail"),
        (0, "repo = 0", "pass"),
        (1, "repo_files = 1", "fail"),
        (6, "repo = 0.05", "fail"),
        (6, "repo_files = 7", "pass"),
        (6, "repo_files = 7\nrepo = 0.02", "fail"),
    ],
)
def test_a_policy_moves_both_bounds(direct, tmp_path, copied, rules, verdict):
    policy = write(tmp_path / "policy.toml", f"[overlap]\n{rules}\n")
    files = some(SHOP, copied) | app("new", 200) | ALL_COMMON
    assert direct(files, {"acme/shop": SHOP | ALL_COMMON}, policy=policy).verdict == verdict


def adding(path, text):
    lines = "".join(f"+{line}\n" for line in text.splitlines())
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1,{len(text.splitlines())} @@\n{lines}"


@pytest.mark.parametrize("form", ["columns", "text"])
@pytest.mark.parametrize(
    ("added", "verdict"),
    [
        (["components/ui/part0.tsx"], "pass"),
        (["components/ui/part0.tsx", "src/shop_0.py"], "fail"),
        (["db/migrate/0.rb"], "fail"),
        (["api/0.pb.go"], "fail"),
    ],
)
def test_a_solution_fails_by_itself_unless_it_is_stock(task, tmp_path, form, added, verdict):
    theirs, patch = SHOP | ALL_COMMON, "env/solution/canonical.patch"
    task.write(patch, task.read(patch).decode() + "".join(adding(path, theirs[path]) for path in added))
    report = bundlekit.dedup(task.path, against=stored(tmp_path, form, {"acme/shop": theirs}))
    assert report.verdict == verdict
    assert verdict == "fail" or [(each.path, each.reason) for each in report.overlap.apart] == [(patch, "ui-kit")]


@pytest.mark.parametrize(("path", "verdict"), [("vitest.config.ts", "pass"), ("cases.yaml", "fail")])
def test_a_hidden_test_is_not_excused_as_configuration(task, tmp_path, path, verdict):
    task.write(f"env/tests/{path}", text := program(path))
    corpus = stored(tmp_path, "columns", {"acme/shop": {path: text}})
    assert bundlekit.dedup(task.path, against=corpus).verdict == verdict


def test_the_page_ranks_the_repos_and_sets_common_code_apart(direct, tmp_path):
    repos = {"acme/blog": BLOG, "acme/shop": SHOP | ALL_COMMON}
    report = direct(some(SHOP, 12) | some(BLOG, 2) | app("new") | ALL_COMMON, repos, html=tmp_path / "page.html")
    ranked = json.loads(report.to_json())["overlap"]["sources"]
    assert [(each["repo"], each["severity"]) for each in ranked] == [("acme/shop", "error"), ("acme/blog", "warning")]
    own, _, common = (tmp_path / "page.html").read_text().partition("Common code, listed apart")
    assert own.index("acme/shop") < own.index("acme/blog")
    assert "part0.tsx" in common and "part0.tsx" not in own


def test_a_stub_of_an_archive_leaves_nothing_unscanned(judge):
    assert judge(BLOG | {"fixtures/test.zip": b"PK\3\4"}, {"acme/shop": SHOP}).verdict == "pass"


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("t/check.py", "# Hidden tests. Do not edit.\n"),
        ("t/check.py", 'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")\n'),
        ("t/check.py", '"""Receipt numbers are auto-generated."""\n'),
        ("/home/u/.cache/tasks/check.py", ""),
        ("../t/check.py", ""),
        ("tests/vendors/check.py", ""),
        ("site-packages/shop/tests/check.py", ""),
        ("app/providers/check.py", ""),
    ],
)
def test_no_ordinary_line_or_path_excuses_a_hidden_test(task, tmp_path, path, header):
    task.write("env/tests/check.py", text := header + program("hidden"))
    assert bundlekit.dedup(task.path, against=stored(tmp_path, "columns", {"a/b": {path: text}})).verdict == "fail"


def under(folder, files):
    return {f"{folder}/{path}": text for path, text in files.items()}


@pytest.mark.parametrize(
    ("others", "verdict"),
    [
        ({"acme/shop": SHOP | under(".venv/lib/site-packages", SHOP)}, "fail"),
        ({"acme/shop": SHOP, "b/site": under("third_party", SHOP)}, "fail"),
        ({"acme/shop": SHOP, "b/site": under("third_party", SHOP), "c/site": under("vendor", SHOP)}, "pass"),
    ],
)
def test_a_repos_own_code_is_common_only_if_more_repos_vendor_it(direct, others, verdict):
    assert direct(under("vendor", SHOP) | app("new", 60), others).verdict == verdict


@pytest.mark.parametrize("place", [".snapshots/{}", "dbmigrate/{}", "vendor/{}"])
def test_an_odd_folder_in_the_corpus_hides_no_padded_application(direct, place):
    theirs = {place.format(path): text for path, text in SHOP.items()}
    assert direct(SHOP | app("padding", 220), {"acme/shop": theirs}).verdict == "fail"
