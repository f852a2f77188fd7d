#!/bin/bash
# Says what an upgrade would install, on lines that begin with `Inst`.
set -eu
export LC_ALL=C
apt-get update --quiet --error-on=any >&2
apt-get upgrade --simulate --with-new-pkgs --no-install-recommends
