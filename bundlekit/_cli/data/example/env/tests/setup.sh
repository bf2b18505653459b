#!/bin/bash
# The grader needs nothing but Python.
set -eu
python3 --version
