"""Read a training corpus: list its files, cut them into shards, and turn each shard into batches of documents."""
