#!/usr/bin/env bash
# Installs the package as a user would, in a new environment outside the checkout, and uses it.
#   wheel   the built wheel, with no Rust on the PATH: runs the demo
#   oldest  the same wheel on the oldest versions that pyproject.toml allows: runs the tests
#   sdist   the source archive: runs the demo
#   git     the last commit, from its URL: runs the demo
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset VIRTUAL_ENV PYO3_PYTHON
"$root/.venv/bin/python" -m venv env
install() { python -m pip install --quiet --disable-pip-version-check "$@"; }
wheel=$(echo "$root"/dist/*manylinux*.whl)

test "$(wc -c <"$wheel")" -lt 5000000
case $1 in
wheel | oldest) path=$scratch/env/bin ;;
*) path=$scratch/env/bin:$PATH ;;
esac
python() { PATH=$path "$scratch/env/bin/python" "$@"; }

case $1 in
wheel) install --only-binary :all: "${wheel}[all]" ;;
sdist) install "$(echo "$root"/dist/*.tar.gz)[all]" ;;
git) install "survey-rs[all] @ git+file://localhost$root" ;;
oldest)
    python - "$root/pyproject.toml" >oldest.txt <<'PYTHON'
import sys, tomllib

project = tomllib.load(open(sys.argv[1], "rb"))["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["xgboost"] + extras["plot"] + extras["sklearn"]:
    print(requirement.replace(">=", "=="))
PYTHON
    install --only-binary :all: --requirement oldest.txt "$wheel" pytest pandas "pyarrow<22" distributed
    # Printed tables differ between versions of Polars, so the manual's output is left out.
    python -m pytest --quiet -p no:cacheprovider "$root/tests" --ignore "$root/tests/test_docs.py"
    exit
    ;;
esac
python -I "$root/examples/demo.py"
