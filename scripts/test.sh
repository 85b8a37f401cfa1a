#!/usr/bin/env bash
# Sets up .venv if need be, then runs the tests on all cores. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
bash scripts/setup.sh test
PATH="$PWD/.venv/bin:$PATH" exec .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
