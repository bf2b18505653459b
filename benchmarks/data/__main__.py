"""Fill the cache with every input, and print where each is: `python -m benchmarks.data`."""

from benchmarks.data.corpus import LARGE, SMALL
from benchmarks.data.packages import EARLIER_HELD_OUT, EARLIER_REPOS, HELD_OUT, REPOS, unpack_all
from benchmarks.data.trees import large_tree

if __name__ == "__main__":
    print(*unpack_all(REPOS + EARLIER_REPOS + HELD_OUT + EARLIER_HELD_OUT), sep="\n")
    for build in (SMALL.parquet, SMALL.jsonl_zst, SMALL.folder, large_tree, LARGE.parquet, LARGE.jsonl_zst):
        print(build())
