"""Measurements of bundlekit beside its peers. docs/benchmarks.md gives the method."""
