#!/usr/bin/env bash
# Sets up .venv if need be, then runs `ganforge search` with these flags, from the current folder.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
bash "$root/scripts/setup.sh"
exec "$root/.venv/bin/ganforge" search "$@"
