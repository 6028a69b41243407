#!/usr/bin/env bash
# Installs one version of Python or Rust from conda-forge: conda_install.sh FOLDER SPEC VARIABLE
# VARIABLE is the one by which a contributor can name their own instead.
set -euo pipefail
if ! command -v micromamba >/dev/null; then
    echo "This check needs $2. Install micromamba, or set $3 to the path of that program." >&2
    exit 1
fi
micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2"
