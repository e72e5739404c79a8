#!/bin/sh
# Makes a Postgres server available to the tests: the machine's own, or else one in .tools.
set -eu
rm -rf .tools/postgres

if command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; then
  echo "Using this machine's own Postgres programs."
elif conda=$(command -v micromamba || command -v mamba || command -v conda); then
  "$conda" create --quiet --yes --prefix "$PWD/.tools/postgres" --override-channels \
    --channel conda-forge 'postgresql>=14'
else
  echo "The tests need Postgres: install the package postgresql, or micromamba." >&2
  exit 1
fi
