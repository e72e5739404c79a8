#!/bin/sh
# Makes bubblewrap and socat available to the tests, in .tools/bin, without root.
set -eu
[ "$(uname)" = Linux ] || exit 0

prefix=$PWD/.tools/sandbox
rm -rf "$prefix" .tools/bin/bwrap .tools/bin/socat
mkdir -p .tools/bin

if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    bubblewrap=0.11.1 socat=1.8.1.3
  ln -s ../sandbox/bin/bwrap ../sandbox/bin/socat .tools/bin
elif command -v bwrap >/dev/null && command -v socat >/dev/null; then
  echo "Using this machine's own bubblewrap and socat."
elif command -v apt-get >/dev/null; then
  mkdir "$prefix"
  (cd "$prefix" && apt-get download -qq bubblewrap socat libwrap0)
  for package in "$prefix"/*.deb; do dpkg-deb --extract "$package" "$prefix"; done
  ln -s ../sandbox/usr/bin/bwrap .tools/bin
  libraries=$(dirname "$(find "$prefix" -name libwrap.so.0)")
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" "$prefix/usr/bin/socat" \
    >.tools/bin/socat
  chmod +x .tools/bin/socat
else
  echo "The tests need bubblewrap and socat: install those packages, or micromamba." >&2
  exit 1
fi
