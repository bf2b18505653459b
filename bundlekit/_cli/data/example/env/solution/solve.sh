#!/bin/bash
set -eu
cd /app
git apply /solution/canonical.patch
