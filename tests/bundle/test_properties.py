import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bundlekit
from tests.support import Bundle, tree_of

names = st.text("aB.-_ %é文😀", min_size=1, max_size=40).filter(lambda name: name not in (".", ".."))
files = st.tuples(st.sampled_from("fx"), st.binary(max_size=600))
links = st.tuples(st.just("l"), names)
trees = st.recursive(files | links, lambda inner: st.dictionaries(names, inner, max_size=4), max_leaves=8)


def grow(bundle, path, node):
    if isinstance(node, dict):
        bundle.mkdir(path)
        for name, child in node.items():
            grow(bundle, f"{path}/{name}", child)
    elif node[0] == "l":
        bundle.link(path, node[1])
    else:
        bundle.write(path, node[1], node[0] == "x")
    return bundle


@pytest.fixture(scope="module")
def grown(tmp_path_factory, key):
    return lambda tree: grow(Bundle.example(tmp_path_factory.mktemp("tree") / "example", key), "tree", tree)


@settings(max_examples=20)
@given(trees)
def test_any_tree_survives_both_containers(grown, tree):
    bundle = grown(tree)
    for suffix in (".tar.zst", ".zip"):
        assert tree_of(bundle.packed(suffix).unpacked(strict=True)) == tree_of(bundle)


@given(trees, st.data())
def test_any_change_alters_the_id(grown, tree, data):
    bundle = grown(tree)
    before = bundlekit.hash(bundle).content_root
    name, (kind, content) = data.draw(st.sampled_from(sorted(tree_of(bundle).items())))
    changes = [lambda: bundle.remove(name), lambda: bundle.rename(name, name + "~")]
    if kind in "fx":
        changes += [lambda: bundle.write(name, content + b" "), lambda: bundle.write(name, content, kind == "f")]
    if kind == "l":
        changes += [lambda: bundle.remove(name).write(name, content), lambda: bundle.remove(name).link(name, "~")]
    changes[data.draw(st.integers(0, len(changes) - 1))]()
    assert bundlekit.hash(bundle).content_root not in (before, None)
