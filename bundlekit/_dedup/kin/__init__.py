"""Which tasks are one task, and which are one family. formats/families-1.md defines both."""
