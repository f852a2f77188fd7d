#!/bin/bash
# For a guest that was parked, and whose power an interrupted command never cut.
if [ -e /run/bothy/parked ]; then
  fsfreeze --unfreeze /home || true
  rm /run/bothy/parked
fi
