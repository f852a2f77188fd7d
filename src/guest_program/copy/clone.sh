# shellcheck shell=bash
# Clones $2 into $3, with the proxy and the secrets that the script $1 gives.
# shellcheck disable=SC1090
[ ! -e "$1" ] || . "$1"
set -e
export GIT_TERMINAL_PROMPT=0 GIT_ASKPASS=true SSH_ASKPASS_REQUIRE=never
export GIT_SSH_COMMAND=${GIT_SSH_COMMAND:-ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new}
git clone --progress --recurse-submodules -- "$2" "$3"
# What these tags hold is upstream's, even where no branch leads to it.
git -C "$3" rev-parse --tags >"$3/.git/cloned-tags"
