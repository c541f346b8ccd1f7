#!/usr/bin/env bash
# Runs the tests of the codec, both transports and the reference trainer, and `lakit check` of the minimal
# trainer, on Windows Python under Wine, with the numpy and torch that the engine ships.
# For Debian or Ubuntu on x86-64, with micromamba and pip on the PATH. Installing Wine needs root.
#
#   scripts/test_under_wine.sh [WORK_FOLDER [PYTEST_ARGUMENT...]]
#
# The folder is kept, which makes the next run quicker. With arguments for pytest, only those tests run.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath -m "${1:-$repo/build/wine}")
mkdir -p "$work"

if ! command -v wine >/dev/null; then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends wine wine64
fi
if [ ! -f "$work/python/python.exe" ]; then
    CONDA_OVERRIDE_WIN=10 micromamba create -q -y -p "$work/python" --platform win-64 -c conda-forge python=3.11
fi

packages=$work/python/Lib/site-packages
for_windows=(-q --target "$packages" --upgrade --platform win_amd64 --python-version 3.11 --only-binary=:all:)
rm -rf "$work/wheel" "$work/source" "$packages/lakit"
mkdir "$work/source"
git -C "$repo" ls-files -z | tar -C "$repo" --null -T - -cf - | tar -C "$work/source" -xf -
python3 -m pip wheel -q --no-deps -w "$work/wheel" "$work/source"
if [ -d "$packages/torch" ]; then
    python3 -m pip install "${for_windows[@]}" --no-deps "$work"/wheel/*.whl
else
    # pip reads markers for the machine that it runs on, so it would miss colorama and look for Linux's CUDA.
    python3 -m pip install "${for_windows[@]}" "$work"/wheel/*.whl numpy==1.26.4 colorama \
        fsspec networkx sympy==1.13.1 typing-extensions
    python3 -m pip install "${for_windows[@]}" --no-deps torch==2.5.1
fi

# numpy needs the C runtime that comes with this Python. Mono and Gecko would only ask to be installed.
export WINEPREFIX=$work/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b"
trap 'wineserver -k || true' EXIT
# Through a pipe, since Windows Python cannot use every kind of file that Wine may be handed.
# Under a parent, since Wine's first process has none, and a trainer would take that for its game's death.
as_child="import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"
python() { wine "$work/python/python.exe" -c "$as_child" "$@" </dev/null 2>&1 | cat; }

cd "$work/source"
if [ $# -gt 1 ]; then
    python -m pytest -q -p no:cacheprovider "${@:2}"
    exit
fi
# jsonschema depends on rpds, whose DLL does not load under Wine 8.
python -m pytest -q -p no:cacheprovider --ignore tests/codec/describe/test_json_schema.py \
    tests/codec tests/transport tests/reference_trainer
python -m lakit check --strict --timeout-scale 2
