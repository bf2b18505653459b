"""Recognising and decompressing a file, reading a tar, and finding the bundle among the members."""

from collections.abc import Iterator
from gzip import compress
from typing import Any

import zstandard

from conformance.generator import FOLDER, Case, Entry, Tree, case, example, frozen, link, sign, tar
from conformance.generator.areas._bundles import (
    APPLE_DOUBLE,
    CORRUPT,
    DUPLICATE,
    GOOD,
    MISSING,
    MODIFIED,
    NFC,
    TRAILING,
    TRUNCATED,
    UNEXPECTED,
    UNRECOGNIZED,
    UNSAFE,
    check,
    flipped,
)
from conformance.generator.compression import SKIPPABLE, gzip, zstd
from conformance.generator.tars import END, extended, header, member, members, named, octal, padded, record

PROFILES = "envelope archive"
TAR, ZST, GZ = tar(GOOD), zstd(tar(GOOD)), gzip(tar(GOOD))
NAME, HELLO, BODY = "example/a.txt", GOOD["a.txt"], padded(b"hello\n")
A_TXT, GNU = member(NAME, HELLO), b"ustar  \0"
PATH = record("path", NAME)


def _a_txt(blocks: bytes) -> bytes:
    """The good archive, with these blocks last and in place of the member a.txt."""
    return zstd(members(GOOD.minus("a.txt")) + blocks + END)


def _bent(**fields: bytes) -> bytes:
    return _a_txt(member(NAME, HELLO, **fields))


def _pax(records: bytes, kind: bytes = b"x") -> bytes:
    return _a_txt(extended(records, kind) + A_TXT)


def _more(name: str, entry: Entry = HELLO, **fields: bytes) -> bytes:
    return _a_txt(A_TXT + member(name, entry, **fields))


def _all(rule: str, errors: str, rows: list[tuple[str, str, bytes]], **more: Any) -> Iterator[Case]:
    return (check(name, rule, about, archive, errors, **more) for name, about, archive in rows)


def recognition_cases() -> Iterator[Case]:
    yield check("plain", "ARC-8", "A tar with no compression.", TAR, options="--strict")
    yield case("misnamed", "ARC-8", "A .tar.zst is named .zip.",
               "verify bundle.zip --trust keys/vendor.pub --integrity-only", {"bundle.zip": ZST})  # fmt: skip
    yield check("not-an-archive", "ARC-8", "A web page saved in its place.", b"<p>Not found</p>\n" * 40, UNRECOGNIZED)
    yield check("empty", "ARC-8", "The file is empty.", b"", TRUNCATED)
    yield check("tar-that-looks-like-bzip2", "ARC-9", "The first name starts with bzip2's magic number.",
                zstd(tar(GOOD, "BZh91AY&SY")), CORRUPT)  # fmt: skip


def compression_cases() -> Iterator[Case]:
    real = frozen(b"zstd" + TAR, lambda: zstandard.ZstdCompressor(write_checksum=True).compress(TAR))
    yield from _all("ARC-10", "", [
        ("zstd", "A frame from the zstd library.", real),
        ("gzip", "A member from zlib.", frozen(b"gzip" + TAR, lambda: compress(TAR, mtime=0))),
        ("zstd-frames", "Two frames, one with no checksum, and skippable ones.",
         SKIPPABLE + zstd(TAR[:700]) + SKIPPABLE + zstd(TAR[700:], checksum=False)),
        ("gzip-members", "Two gzip members.", gzip(TAR[:700]) + gzip(TAR[700:])),
    ])  # fmt: skip
    for name, whole in {"zstd": ZST, "gzip": GZ}.items():
        yield check(f"{name}-cut", "ARC-10", "The tar is whole, but the last byte is absent.", whole[:-1], TRUNCATED)
        wrong = flipped(whole, -1 if name == "zstd" else -5)
        yield check(f"{name}-checksum", "ARC-10", "The checksum is wrong.", wrong, CORRUPT)
        yield check(f"{name}-then-text", "ARC-11", "Text follows the compressed data.", whole + b"more text", TRAILING)
    yield check("zstd-then-zeros", "ARC-11", "Zeros follow the last frame.", ZST + bytes(100))


def header_cases() -> Iterator[Case]:
    yield from _all("ARC-12", "", [
        ("gnu-base-256", "A GNU header with a size in base 256.", _bent(magic=GNU, size=b"\x80" + (6).to_bytes(11))),
        ("no-magic", "An old header, with spaces around its size.", _bent(magic=b"", size=b"          6 ")),
        ("prefix", "A name is split over the prefix field.", _a_txt(member("a.txt", HELLO, prefix=b"example"))),
        ("odd-numbers", "An owner in base 256, a blank group, a negative time, and text after a device's NUL.",
         _bent(owner=b"\x80" * 8, group=b" " * 8, time=b"\xff" * 12, major=b" 17 \0xy")),
    ])  # fmt: skip
    yield from _all("ARC-12", CORRUPT, [
        ("header-checksum", "A header's checksum is wrong.", _a_txt(flipped(A_TXT, 140))),
        ("unknown-magic", "A header has another magic.", _bent(magic=b"ustar\x0001")),
        ("size-with-sign", "A size has a plus sign.", _bent(size=b"+0000000006\0")),
        ("blank-mode", "A file's mode is only spaces.", _bent(mode=b" " * 8)),
        ("gnu-prefix", "A GNU header has a prefix.", _a_txt(member("a.txt", HELLO, prefix=b"example", magic=GNU))),
        *((f"{field}-not-octal", f"A header's {field} field has the digit 8.", _bent(**{field: b"0000008"}))
          for field in ("owner", "group", "time", "major", "minor")),
        ("folder-mode-split", "A folder's mode has a space inside.", _more("example/bin/", FOLDER, mode=b"000 755")),
    ])  # fmt: skip
    yield from _all("ARC-15", CORRUPT, [
        ("padding", "Text hides in a file's padding.", _a_txt(A_TXT[:-4] + b"text")),
        ("folder-with-size", "A folder has a size.", _more("example/bin/", Entry("d", bytes(512)))),
        ("folder-renamed", "A pax path makes a file of an old-style folder.",
         _a_txt(extended(PATH) + member("example/x/", HELLO, type=b"\0"))),
    ])  # fmt: skip


def extension_cases() -> Iterator[Case]:
    comment, long_name = extended(record("comment", "x"), b"g"), extended(NAME.encode() + b"\0", b"L")
    far = sign(GOOD.plus({f"{NFC}/{'n' * 120}": "x", "far": link(f"{NFC}/{'n' * 120}")}))
    yield check("gnu-long-name", "ARC-13", "16 global headers, then a GNU long name.",
                _a_txt(comment * 16 + long_name + member("short", HELLO, magic=GNU)))  # fmt: skip
    yield from _all("ARC-13", CORRUPT, [
        ("17-global-headers", "17 global headers precede a member.", _a_txt(comment * 17 + A_TXT)),
        ("two-pax-headers", "A member has two pax headers.", _a_txt(extended(PATH) * 2 + A_TXT)),
        ("pax-and-long-name", "A member has both kinds of long name.", _a_txt(extended(PATH) + long_name + A_TXT)),
        ("pax-last", "A pax header has no member.", _a_txt(A_TXT + extended(PATH))),
    ])  # fmt: skip
    yield from _all("ARC-14", "", [
        ("pax-names", "A long name and a long target, beyond ASCII.", zstd(tar(far))),
        ("pax-size", "A pax size replaces the header's.",
         _a_txt(extended(record("size", "6") + record("mtime", "1.5")) + header(NAME) + BODY)),
    ])  # fmt: skip
    yield from _all("ARC-14", CORRUPT, [
        ("pax-length", "A record's length is one too many.", _pax(b"14 comment=x\n")),
        ("pax-leading-zero", "A record's length has a leading zero.", _pax(b"014 comment=x\n")),
        ("pax-path-twice", "path is given twice.", _pax(record("path", "example/b") + PATH)),
        ("pax-path-empty", "path is empty.", _pax(record("path", ""))),
        ("pax-path-global", "A global header has a path.", _pax(PATH, b"g")),
    ])  # fmt: skip


def type_cases() -> Iterator[Case]:
    yield check("contiguous-file", "ARC-16", "A file has the type 7.", _bent(type=b"7"))
    yield check("device", "ARC-16", "A member is a device.", _more("example/dev", Entry("f"), type=b"3"), UNSAFE)
    yield from _all("ARC-16", UNRECOGNIZED, [
        ("gnu-sparse", "A member has the type S.", _bent(type=b"S", magic=GNU)),
        ("pax-sparse", "A member has only one of the sparse keys.", _pax(record("GNU.sparse.major", "1"))),
    ])  # fmt: skip
    twins = members(sign(GOOD.plus({"b.txt": HELLO})).minus("a.txt", "b.txt"))
    hard = header("example/b.txt", type=b"1", target=NAME.encode())
    yield check("hard-link", "ARC-17", "A hard link to an earlier file.", zstd(twins + A_TXT + hard + END))
    forward = zstd(twins + hard + A_TXT + END)
    yield check("hard-link-forward", "ARC-17", "A hard link to a later file.", forward, UNSAFE, tolerated=MISSING)
    yield check("no-end", "ARC-18", "The blocks of zeros are absent.", zstd(TAR[:-1024]), TRUNCATED)
    yield check("half-an-end", "ARC-18", "One block of zeros ends it.", zstd(TAR[:-512]), TRUNCATED)
    yield check(
        "lone-zero-block", "ARC-18", "A member follows one block of zeros.", _a_txt(bytes(512) + A_TXT), CORRUPT
    )
    yield check("after-the-end", "ARC-18", "A member follows the end.", zstd(TAR + A_TXT + END), TRAILING)


def sparse_cases() -> Iterator[Case]:
    data = b"x" * 512 + b"end"
    content = bytes(1024) + data[:512] + bytes(512) + data[512:] + bytes(7)
    others = members(sign(GOOD.plus({"a.txt": Entry("f", content)})).minus("a.txt"))
    good = (3, 1024, 512, 2048, 3, 2058, 0)

    def sparse(
        numbers: tuple[int, ...] = good, size: int = len(content), more: bytes = b"", tail: bytes = b""
    ) -> bytes:
        keys = {"major": "1", "minor": "0", "name": NAME, "realsize": str(size)}
        records = b"".join(record(f"GNU.sparse.{key}", value) for key, value in keys.items()) + more
        body = padded(b"".join(b"%d\n" % number for number in numbers) + tail) + data
        return zstd(others + extended(records, b"x") + member("example/GNUSparseFile.0/a.txt", Entry("f", body)) + END)

    yield check("sparse", "ARC-16", "A file has holes, as bsdtar writes them.", sparse())
    yield from _all("ARC-16", CORRUPT, [
        ("sparse-overlap", "Two regions overlap.", sparse((3, 1024, 512, 1500, 3, 2058, 0))),
        ("sparse-part-block", "A region before the last ends within a block.", sparse((3, 0, 3, 1024, 512, 2058, 0))),
        ("sparse-short-map", "The map ends before the file does.", sparse((2, 1024, 512, 2048, 3))),
        ("sparse-spare-data", "The map leaves out stored data.", sparse((2, 1024, 512, 2058, 0))),
        ("sparse-map-padding", "The map's padding is not zeros.", sparse(tail=b"x")),
        ("sparse-path-last", "path follows the sparse name.", sparse(more=record("path", "example/b.txt"))),
    ])  # fmt: skip
    yield check("sparse-huge", "ARC-16", "The holes take a file past the limit.",
                sparse((*good[:5], 10**17, 0), 10**17), "limit.exceeded")  # fmt: skip


def bundle_cases() -> Iterator[Case]:
    yield check("dot-components", "ARC-26", "Names start with ./ and hold //.", zstd(tar(GOOD, "./example/")))
    yield from _all("ARC-26", UNSAFE, [
        ("absolute", "Every name starts with a slash.", zstd(tar(GOOD, "/example"))),
        ("parent", "A name holds .. and stays within the root.", _a_txt(member("example/bin/../a.txt", HELLO))),
        ("file-ends-in-dot", "A file's name ends in /.", _a_txt(member(f"{NAME}/.", HELLO))),
    ], tolerated=f"{MISSING} {UNEXPECTED}")  # fmt: skip
    yield check("name-twice", "ARC-27", "A file is there twice, with the same bytes.", _more(NAME), DUPLICATE)
    yield check("folder-twice", "ARC-27", "A folder is there twice.", _more("example/empty/", FOLDER))
    for name, top in {"no-top-folder": "", "wrapped": "delivery/renamed"}.items():
        yield check(name, "ARC-28", f"The root is at {top!r}.", zstd(tar(GOOD, top)))
    yield check("too-deep", "ARC-28", "The root is three levels down.", zstd(tar(GOOD, "a/b/c")), "provenance.missing")
    inner = sign(GOOD.plus(sign(example("inner")).under("A")))
    yield check("shallowest-root", "ARC-28", "A bundle within the bundle comes first.",
                zstd(members(inner.at("A"), "example/A") + tar(inner.minus("A"))),
                report={"bundle": {"name": "example"}})  # fmt: skip
    yield check("beside-root", "ARC-29", "A file lies beside the root.", _more("README"), UNEXPECTED)
    yield check("link-above-root", "ARC-29", "The folder above the root is also a link.",
                zstd(member("a", link("b")) + tar(GOOD, "a/example")), UNSAFE, tolerated=UNEXPECTED)  # fmt: skip
    finder = Tree({"example/bin": FOLDER, "example/._a.txt": APPLE_DOUBLE})
    yield check("macosx", "ARC-29", "Finder's folder lies beside the root.", zstd(members(finder, "__MACOSX") + TAR),
                warnings="tree.litter")  # fmt: skip
    stock = [("example/", FOLDER), ("example/bin/", FOLDER), *reversed(named(GOOD))]
    fields = {"time": octal(1_700_000_000, 12), "owner": octal(1000, 8)}
    blocks = b"".join(member(name, entry, **fields) for name, entry in stock)
    yield check("any-order", "ARC-30", "The envelope comes last, and there are folders, times and owners.",
                zstd(blocks + END), options="--strict")  # fmt: skip
    yield check("changed-file", "ENV-31", "A member has other bytes.", _a_txt(member(NAME, Entry("f", b"HELLO\n"))),
                MODIFIED, at={MODIFIED: "a.txt"})  # fmt: skip
