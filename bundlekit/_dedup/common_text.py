"""Telling common code from an application's own by the start of a corpus document, which a vendor cannot change."""

import re

from bundlekit._core.sections.overlap import Common
from bundlekit._fingerprint.text import is_binary

HEAD_SIZE = 4096

_BANNER_SIZE = 1024
_MINIFIED_LINE = 300

# Each is searched in the banner, in lower case.
_MIGRATION = re.compile(
    rb"migrations\.migration\)|activerecord::migration|down_revision|extends migration\b|-- (?:create|alter)table"
)
_GENERATED = re.compile(
    rb"@generated|do not edit|auto-?generated|automatically generated|file (?:is|was|has been) generated"
    rb'|"?lockfileversion"?:|yarn lockfile|^gem\r?\n  remote:|locks the dependencies|"version": ?3, ?"(?:file|source)'
)
_LIBRARY = re.compile(
    rb"/\*![^@]{0,400}?\b(?:v|version:? ?)?\d+\.\d+\.\d|@(?:license|preserve) [\w.@/ -]{1,40}v?\d+\.\d+\.\d"
    rb"|define\.amd\b|@babel/helpers"
)
_SKELETON = re.compile(
    rb"rails\.application\.(?:config|routes)|be sure to restart your server|\|-{70}|django_settings_module"
    rb"|\A---\r?\nname: .*\n(?:description|about):|\A#!/usr/bin/env ruby\s+(?:#.*\s+)*(?:require|load|app_\w+ =)"
)

_COMMENT = re.compile(rb"\s*(?:#|//|/?\*|--|;|<!--)")
_SETTING = re.compile(rb"""\s*(?:- +)?(?:(["']?[A-Za-z_.-]+["']? ?(?::(?!\S)|=)).*(?<![,;{(])|\[[^ ,]+\])|\s*- .*""")
_JSON_LINE = re.compile(rb'\s*(?:["\[\]{}]|-?\d|true|false|null)')
_STYLE = re.compile(
    rb"(?:color|margin|padding|display|width|height|border|background|font|content|position|--[a-z])[\w-]* ?:"
)
_PROGRAM = re.compile(rb"\b(?:function|return|def|const|export|class)[ (]|=>|<\w+[ >]")
_SENTENCE = re.compile(rb"[A-Za-z\x80-\xff']+,?(?: [A-Za-z\x80-\xff']+[,.]?){5}")
_SHORT_NAME = re.compile(rb"[(,=;{&|][A-Za-z_$]\w?(?=[.,()=;\[&|])")


def common_by_text(head: bytes) -> Common | None:
    """`head` is the first HEAD_SIZE bytes of a document. None for what may be an application's own code."""
    if is_binary(head):
        return "asset"
    banner = head[:_BANNER_SIZE].lower().removeprefix(b"\xef\xbb\xbf").lstrip()
    if b"<svg" in banner and banner.startswith((b"<svg", b"<?xml", b"<!")) and b"<html" not in banner:
        return "asset"
    if _MIGRATION.search(banner):
        return "migration"
    if _LIBRARY.search(banner):
        return "vendored"
    if _GENERATED.search(banner) or _is_minified(head):
        return "generated"
    if _is_kit_component(head):
        return "ui-kit"
    if _SKELETON.search(banner):
        return "boilerplate"
    return _by_lines(head, banner)


def _is_minified(head: bytes) -> bool:
    return len(head) > _MINIFIED_LINE * (head.count(b"\n") + 1) and 40 * len(_SHORT_NAME.findall(head)) > len(head)


def _is_kit_component(head: bytes) -> bool:
    """shadcn/ui and its kin: a thin wrapper that merges class names and passes every other property on."""
    merges_classes = b"{ cn }" in head or b"cva(" in head or b"data-slot=" in head
    is_wrapper = b"forwardRef" in head or b"ComponentProps" in head or b"HTMLAttributes" in head or b"Props)" in head
    return merges_classes and is_wrapper and b"...props" in head


def _by_lines(head: bytes, banner: bytes) -> Common | None:
    """Text that is no program."""
    if b'msgid "' in banner or (banner.startswith(b"<?xml") and b"<html" not in banner):
        return "data"
    every = [line for line in map(bytes.rstrip, head.splitlines()) if line]
    lines = [line for line in every if not _COMMENT.match(line)]
    # JSON with many escaped line ends holds other files, as a chat or a notebook does.
    if banner.startswith((b"{", b"[")) and head.count(b"\\n") < 4 and all(map(_JSON_LINE.match, lines)):
        return "data"
    if not _PROGRAM.search(b"\n".join(lines)):
        if 2 * len(_STYLE.findall(head)) > min(len(lines), 20) and b";" in head:
            return "data"
        settings = [found[1] for found in map(_SETTING.fullmatch, lines) if found]
        # A prefix on each line looks like one setting, repeated.
        if 4 * len(settings) > 3 * len(lines) and len(set(settings)) > 3:
            return "configuration"
    if banner.startswith(b"---") or 2 * sum(map(len, filter(_SENTENCE.search, every))) > len(head):
        return "prose"
    return None
