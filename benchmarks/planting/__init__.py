"""Seeded copies of real files, and the corpora that hold them. Nothing here uses bundlekit's own idea of a word."""
