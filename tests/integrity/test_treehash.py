from blake3 import blake3

from bundlekit._integrity.snapshot import tree_hashes

ONE, TWO = blake3(b"1").digest(), blake3(b"2").digest()


def test_folder_has_one_hash_wherever_it_lies_and_however_it_is_spelt():
    alone = tree_hashes([("caf\u00e9", False, ONE), ("b/c", False, TWO)])
    vendored = tree_hashes([("x/y/z/b/c", False, TWO), ("x/y/z/cafe\u0301", False, ONE), ("other", False, ONE)])
    assert alone[""] == vendored["x/y/z"] != vendored[""]


def test_names_places_contents_and_links_all_count():
    leaves = [("ab/c", False, ONE), ("a/bc", False, ONE), ("ab/c", False, TWO), ("ab/c", True, ONE)]
    assert len({tree_hashes([leaf])[""] for leaf in leaves}) == len(leaves)


def test_encoding_is_fixed():
    expected = blake3(b"bundlekit-tree 1\nf" + ONE + b"a\0").hexdigest()
    assert tree_hashes([("a", False, ONE)]) == {"": f"blake3:{expected}"}
