import tarfile

import pytest

from fuzz.targets import tar

FIELDS = {"mode": 100, "owner": 108, "group": 116, "time": 136, "major": 329, "minor": 337}


def outcome_with(kind, offset, value):
    """The second member has `value` in its header. C, Python and tarfile must agree on what is accepted."""
    second = tarfile.TarInfo("b")
    second.type = kind
    header = second.tobuf()
    return tar.check(tarfile.TarInfo("a").tobuf() + header[:offset] + value + header[offset + len(value) :])


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.DIRTYPE])
@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("value", [b"0027885", b"000 000"])
def test_field_at_which_tarfile_would_stop_in_silence_is_refused(kind, field, value):
    assert outcome_with(kind, FIELDS[field], value) == "archive.corrupt"


@pytest.mark.parametrize("value", [bytes(8), b" " * 8, b"  1750 \0", b"77777777", b"\x80" * 8, b"\xff" * 8])
def test_owner_as_real_tools_spell_it_is_accepted(value):
    assert outcome_with(tarfile.REGTYPE, FIELDS["owner"], value) == "accepted"
