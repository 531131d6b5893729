#!/bin/sh
# Installs kvstress into /opt/kvstress from the wheels in .kvstress-cache, as root on Debian.
# It compiles them only if the CI's cache has not brought them.
#
#   KVSTRESS_SOURCE   the Git URL of kvstress
#   KVSTRESS_COMMIT   its whole commit hash: a branch could move on, and leave the cache stale
#   KVSTRESS_PREFIX   another folder to install into
set -eu

: "${KVSTRESS_SOURCE:?must be the Git URL of kvstress}"
if ! echo "${KVSTRESS_COMMIT:-}" | grep -qxE '[0-9a-f]{40}'; then
  echo "KVSTRESS_COMMIT must be the 40 digits of a commit of kvstress." >&2
  exit 2
fi
prefix=${KVSTRESS_PREFIX:-/opt/kvstress}
wheels=.kvstress-cache/wheels/$KVSTRESS_COMMIT

install_packages() {
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

build_wheels() {
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  install_packages git
  git clone --quiet -- "$KVSTRESS_SOURCE" "$work/source"
  git -C "$work/source" checkout --quiet "$KVSTRESS_COMMIT"
  "$work/source/scripts/install-packages" python3-dev
  python3 -m venv "$work/tools"
  "$work/tools/bin/pip" install --quiet auditwheel patchelf # Debian 12's patchelf is too old.
  "$work/tools/bin/pip" wheel --quiet --wheel-dir "$work/wheels" "$work/source"
  # The libraries go into the wheel, so that later jobs need none of the build's packages.
  mv "$work"/wheels/kvstress-*.whl "$work"
  PATH=$work/tools/bin:$PATH auditwheel repair --wheel-dir "$work/wheels" "$work"/kvstress-*.whl
  rm -rf .kvstress-cache/wheels
  mkdir -p .kvstress-cache/wheels
  # The folder gets its name last, so that a job which is cancelled caches no half of it.
  mv "$work/wheels" "$wheels.part"
  mv "$wheels.part" "$wheels"
}

apt-get update -qq
install_packages ca-certificates python3-venv
[ -d "$wheels" ] || build_wheels
python3 -m venv "$prefix"
"$prefix/bin/pip" install --quiet --no-index --find-links "$wheels" kvstress
"$prefix/bin/kvstress" --version
