"""The report: its shape, its verdict, its public form and its text for a terminal."""
