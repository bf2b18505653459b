"""Comparing two versions of a bundle."""
