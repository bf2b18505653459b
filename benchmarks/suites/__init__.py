"""A suite is a function from `Settings` to a `Section`. `benchmarks.__main__` lists them by name."""
