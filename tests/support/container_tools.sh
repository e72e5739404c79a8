#!/bin/sh
# Makes Podman available to the tests: conda-forge's, in .tools, or else the machine's own.
set -eu
rm -rf .tools/podman

if [ "$(uname)" = Linux ] && conda=$(command -v micromamba || command -v mamba || command -v conda); then
  "$conda" create --quiet --yes --prefix "$PWD/.tools/podman" --override-channels \
    --channel conda-forge 'podman=5.8'
elif command -v podman >/dev/null; then
  echo "Using this machine's own Podman, with storage of the tests' own."
else
  echo "The tests need Podman: install the package podman, or micromamba." >&2
  exit 1
fi
