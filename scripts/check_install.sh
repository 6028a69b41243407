#!/usr/bin/env bash
# Installs the package as a user would, in a new environment outside the checkout, and uses it.
#   oldest  the wheel, on the oldest Python and dependencies that pyproject.toml allows
#   newest  the wheel, on the newest Python for which the dependencies install, and their newest
#   sdist   the source archive
#   git     the last commit, from its URL
# Each runs the demo and the README's example, and saves and loads. The wheel also runs the tests,
# with no Rust on the PATH. OLDEST_PYTHON and NEWEST_PYTHON may name the interpreters.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset VIRTUAL_ENV PYO3_PYTHON PYTHONPATH
oldest=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' "$root/pyproject.toml")
wheel=$(echo "$root"/dist/*manylinux*.whl)
test "$(wc -c <"$wheel")" -lt 5000000

# Makes env/ from an interpreter.
use_python() { "$1" -m venv --clear --without-pip env; }
# Makes env/ from the interpreter in the variable $2, or else from conda-forge's for the spec $1.
get_python() {
    rm -rf conda
    test -n "${!2:-}" || "$root/scripts/conda_install.sh" "$scratch/conda" "$1" "$2"
    use_python "${!2:-$scratch/conda/bin/python}"
}
python() { PATH=$scratch/env/bin "$scratch/env/bin/python" "$@"; }
python_version() { python -c 'import sys; print(*sys.version_info[:2], sep=".")'; }
pip() { "$root/.venv/bin/python" -m pip --python env/bin/python --disable-pip-version-check "$@"; }
install_wheel() {
    pip install --quiet --only-binary :all: "${wheel}[all]" --group "$root/pyproject.toml:test-tools" "$@"
}
install_source() {
    use_python "$root/.venv/bin/python"
    CARGO_TARGET_DIR=$root/target/install pip install --quiet "$1"
}

case $1 in
sdist) install_source "$(echo "$root"/dist/*.tar.gz)[all]" ;;
git) install_source "survey-rs[all] @ git+file://localhost$root" ;;
oldest)
    get_python "python=$oldest" OLDEST_PYTHON
    test "$(python_version)" = "$oldest" || { echo "OLDEST_PYTHON must be $oldest." >&2; exit 1; }
    python - "$root/pyproject.toml" >oldest.txt <<'PYTHON'
import sys, tomllib

project = tomllib.load(open(sys.argv[1], "rb"))["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["xgboost"] + extras["plot"] + extras["sklearn"]:
    print(requirement.replace(">=", "=="))
PYTHON
    install_wheel --requirement oldest.txt "pyarrow<22"
    ;;
newest)
    get_python python NEWEST_PYTHON
    # For some months after a release of Python, the dependencies may have no wheels for it.
    until install_wheel; do
        failed=$(python_version)
        echo "The dependencies do not install on Python $failed." >&2
        if [ -n "${NEWEST_PYTHON:-}" ] || [ "$failed" = "$oldest" ]; then exit 1; fi
        get_python "python<$failed" NEWEST_PYTHON
    done
    ;;
*) echo "Usage: $0 oldest|newest|sdist|git" >&2 && exit 2 ;;
esac

echo "$1: Python $(python_version), $(pip freeze | grep -iE '^(numpy|polars|scipy|scikit-learn|xgboost.*)==' | xargs)"
python -I "$root/examples/demo.py"
python -I "$root/scripts/run_readme.py"
if [ "$1" = oldest ] || [ "$1" = newest ]; then
    # The manual's output differs between versions of Polars and XGBoost, so it is left out.
    python -m pytest --quiet -p no:cacheprovider "$root/tests" --ignore "$root/tests/test_docs.py"
fi
