#!/bin/bash
# Says what an upgrade would install or finish, on lines that begin with `Conf`.
set -eu
export LC_ALL=C
apt-get update --quiet --error-on=any >&2
apt-get upgrade --simulate --with-new-pkgs --no-install-recommends
