#!/bin/bash
# Leaves both disks whole without a shutdown, so that the power can be cut.
: >/run/bothy/keys/dev
#% for service in services
systemctl stop '{{ service }}'
#% endfor
# The user's programs get ten seconds to save their work.
give_up=$((SECONDS + 10))
signal=TERM
while pkill "-$signal" --uid dev && [ "$SECONDS" -lt "$give_up" ]; do signal=0; done
sync
: >/run/bothy/parked
fsfreeze --freeze /home
