#!/bin/bash
# Grades the repo in the current folder.
python3 -I -B "$(dirname "$0")/grade.py"
