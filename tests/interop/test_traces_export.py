"""What `export --to traces` writes, in the hands of `datasets`, offline."""

import pytest

import bundlekit
from tests.harbor.test_export import traced
from tests.interop.peers import ask
from tests.support.packs import Pack
from tests.support.tasks import TaskBundle

DATASETS = """
import json, sys
import datasets
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

def described(folder):
    card = DatasetCard.load(f"{folder}/README.md")
    blocks = MarkdownIt("commonmark").enable("table").parse(card.text)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    return {
        "splits": {name: split.to_list() for name, split in datasets.load_dataset(folder).items()},
        "streamed": sum(1 for _ in datasets.load_dataset(folder, split="train", streaming=True)),
        "yaml": card.data.to_dict(),
        "markup": sorted({token.type for token in tokens}),
        "code": [token.content for token in tokens if token.type == "code_inline"],
    }

print(json.dumps([described(folder) for folder in sys.argv[1:]]))
"""
TITLE = 'x"\n---\nconfigs: [] # <script>1</script> `a` ``![i](//h.invalid/i) | \\ 任务 😀 \x85\u2028\x1b'
PRODUCER = "`<b>Vendor</b>` [a](//h.invalid)"


@pytest.fixture(scope="module")
def loaded(tmp_path_factory, key):
    folder = tmp_path_factory.mktemp("traces")
    splits = {"train": ["task-001", "task-002"], "eval": ["task-003"], "all": ["task-004"], "null": ["task-005"]}
    pack = Pack.example(folder / "pack", key, count=6, splits=splits, title=TITLE, producer=PRODUCER)
    for number, columns in enumerate([{}, {"date": None, "tokens": 3}, {"agent": 1.5}, {"tokens": "few"}, {}, {}], 1):
        traced(pack, f"task-00{number}", [1, 0], **columns)
    pack.task("task-002").remove("trajectories/run/traces.parquet")
    pack.task("task-003").declare(source={"name": "<i>repo</i>", "license": "LicenseRef-Own"})
    for bundle in (TaskBundle.example(folder / "task", key), pack):
        report = bundlekit.export(bundle.packed(), f"{bundle.path}-out", to="traces", trust=key.public)
        assert report, report.findings
    return ask("verifiers", DATASETS, folder / "task-out", folder / "pack-out", home=folder)


def test_a_tasks_rows_load(loaded):
    rows = loaded[0]["splits"]["train"]
    assert len({(row["trial_name"], row["episode"]) for row in rows}) == len(rows) == loaded[0]["streamed"] == 9
    assert [message["role"] for message in rows[1]["conversations"]] == ["user", "assistant"] * 2
    assert [message["from"] for message in rows[0]["conversations_sharegpt"]] == ["human", "gpt"]
    assert [row["reward"] for row in rows[2::2]] == [1, 1, 0.4286, 0.3571]
    assert loaded[0]["yaml"]["license"] == "mit"


def test_a_packs_splits_load_with_one_schema(loaded):
    splits = loaded[1]["splits"]
    counts = {name: len(rows) for name, rows in splits.items()}
    assert counts == {"train": 8, "eval": 4, "all_2": 4, "null": 4, "unassigned": 4}
    assert {tuple(row) for rows in splits.values() for row in rows} == {tuple(loaded[0]["splits"]["train"][0])}
    assert loaded[1]["yaml"]["license"] == ["mit", "other"]


def test_the_vendors_text_stays_text(loaded):
    card = loaded[1]
    assert card["yaml"]["pretty_name"] == TITLE
    assert {PRODUCER, "<i>repo</i>"} <= set(card["code"])
    assert not {"html_inline", "html_block", "link_open", "image", "hr"} & set(card["markup"])
