"""Look for a bundle's text in a corpus, an index or earlier deliveries. Start at `dedup.dedup`."""
