"""Real inputs for the benchmarks, fetched on first use and kept in a cache folder."""
