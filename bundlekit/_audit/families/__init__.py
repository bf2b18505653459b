"""Which tasks are one task, and which are one family. formats/families-1.md defines both."""

# Whole, before any module of it: two threads that enter a package by different ways can trip the import locks.
import bundlekit._dedup.sketching  # noqa: F401
