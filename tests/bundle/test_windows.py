import random

from bundlekit._bundle.searching import windows


def test_each_byte_has_one_owner_its_margins_and_its_line():
    chance = random.Random(1)
    for length in range(300):
        data, step = bytes(chance.choices(b"abc\n", k=length)), chance.choice([1, 7, 20, 300])
        chunks, place = [data[at : at + step] for at in range(0, length, step)], 0
        for window in windows(chunks, 20, 5, count_lines=True):
            end = place + window.stop - window.start
            assert window.start == min(place, 5)
            assert window.data == data[place - window.start : end + 5]
            assert window.lines_before == data.count(b"\n", 0, place - window.start)
            place = end
        assert place == length
