from contextlib import closing

from bundlekit._integrity import snapshot as module


def test_contents_come_back_from_memory_and_from_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(module, "_IN_MEMORY", 4)
    with closing(module.Store(tmp_path)) as store:
        store.put("held", b"abc")
        store.put("spilled", b"defgh")
        assert store.read("spilled") == b"defgh"
        assert list(store.tee([b"ij", b"kl"])) == [b"ij", b"kl"]
        store.name_last("streamed", 4)
        assert [store.open(name).read() for name in ("held", "spilled", "streamed")] == [b"abc", b"defgh", b"ijkl"]
        assert list(tmp_path.iterdir()) == []
