#!/usr/bin/env bash
# Checks the crate with the very compiler that Cargo.toml declares as the oldest.
# OLDEST_RUSTC may name that compiler, with its cargo beside it.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for page in README.md docs/production.md; do
    grep -qF "Rust $version or later" $page || { echo "$page must ask for Rust $version." >&2; exit 1; }
done
if [ -z "${OLDEST_RUSTC:-}" ]; then
    scripts/conda_install.sh "$scratch/rust" "rust=$version" OLDEST_RUSTC
fi
export RUSTC=${OLDEST_RUSTC:-$scratch/rust/bin/rustc}
"$RUSTC" --version | grep -F "rustc $version." || { echo "$RUSTC is not Rust $version." >&2; exit 1; }
PATH=$(dirname "$RUSTC"):$PATH cargo check --quiet --locked --all-features --target-dir target/oldest-rust
