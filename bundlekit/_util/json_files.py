"""JSON files as bundlekit writes them: indented by two, in UTF-8, with a final newline."""

import json
from typing import Any

import msgspec


def encode_struct(struct: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(struct), indent=2) + b"\n"


def encode_fields(fields: dict[str, Any]) -> bytes:
    return (json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode()
