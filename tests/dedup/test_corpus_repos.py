import pytest

from bundlekit._dedup.corpus_folders import repo_paths


@pytest.mark.parametrize(
    ("file", "others", "repo", "path"),
    [
        ("shop/cart.py", "pyproject.toml", "corpus", "shop/cart.py"),
        ("cart.py", "src/a.py", "corpus", "cart.py"),
        ("frontend/src/a.ts", "README.md frontend/package.json backend/go.mod", "corpus", "frontend/src/a.ts"),
        ("cart.py", "README.md LICENSE shop/a.py", None, "cart.py"),
        ("shop/x/cart.py", "README.md shop/go.mod", "shop", "x/cart.py"),
        ("acme/shop/x/cart.py", "acme/shop/.gitignore acme/blog/a.py", "acme/shop", "x/cart.py"),
        ("acme/shop/src/cart.py", "acme/blog/src/a.py", "acme/shop", "src/cart.py"),
        ("acme/shop/ui/src/a.ts", "acme/shop/README.md acme/shop/ui/package.json", "acme/shop", "ui/src/a.ts"),
        ("shop/ui/a.ts", "shop/main.py shop/ui/README.md", "shop", "ui/a.ts"),
        ("shop/models/a.py", "shop/views/b.py", "shop", "models/a.py"),
        ("acme/shop/models/a.py", "acme/shop/views/b.py", "acme/shop", "models/a.py"),
        ("shop/models/a.py", "shop/main.py", "shop", "models/a.py"),
        ("acme/shop/a.py", "", "acme/shop", "a.py"),
        ("acme/shop.tar.gz!/shop-main/src/a.py", "acme/README.md", "acme/shop", "src/a.py"),
        ("shop.zip!/vendor/a.py", "", "shop", "vendor/a.py"),
        ("shop/lib/x.jar!/A.java", "shop/pom.xml", "shop", "lib/x.jar!/A.java"),
        ("data/a.tar!/000017.py", "", None, "000017.py"),
        ("train-00001.tar!/cart.py", "", None, "cart.py"),
        ("trains.tar!/src/cart.py", "", "trains", "src/cart.py"),
    ],
)
def test_a_file_gets_its_repo_and_path(file, others, repo, path):
    names = [file.partition("!/")[0], *others.split()]
    for order in (names, names[::-1]):
        assert repo_paths([file], iter(order), "corpus")[file] == (repo, path)


def test_an_archive_is_not_split_by_a_member_named_like_a_sample():
    members = ["shop.tar!/v1.py", "shop.tar!/cart.py"]
    found = repo_paths(members, ["shop.tar"], "")
    assert [found[name][0] for name in members] == ["shop", "shop"]


def test_a_file_given_alone_is_no_project():
    assert repo_paths(["setup.py"], ["setup.py"], "") == {"setup.py": (None, "setup.py")}
