#!/bin/bash
# Harbor's entry point. It has no `set -e`, because a failing run must still leave its reward.
cd /app
{ bash /tests/setup.sh; bash /tests/run.sh; } 2>&1 | tee /logs/verifier/verifier-run.log
sed -n 's/^REWARD: //p' /logs/verifier/verifier-run.log | tail -n 1 > /logs/verifier/reward.txt
