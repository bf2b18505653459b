import random

import pytest

first_places = pytest.importorskip("bundlekit._util._literals").first_places


def test_each_literal_is_found_where_find_finds_it():
    chance = random.Random(1)

    def text(length):
        return bytes(chance.choices(b"ab\0\xff", k=length))

    for length in [*range(40), 500] * 20:
        data, literals = text(length), tuple(dict.fromkeys(text(chance.randint(3, 6)) for _ in range(60)))
        assert list(first_places(data, literals).items()) == [
            (each, data.find(each)) for each in literals if each in data
        ]


@pytest.mark.parametrize("literals", [(b"ab",), tuple(b"%03d" % number for number in range(256))])
def test_literals_that_it_could_miss_are_refused(literals):
    with pytest.raises(ValueError, match="literal"):
        first_places(b"ab 255", literals)
