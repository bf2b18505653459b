"""Findings, their codes, and exceptions. Every other package builds on these."""
