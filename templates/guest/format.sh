#!/bin/bash
# The host says that the data disk was never used. It is formatted only if it also looks that way.
set -eu
probe=0
blkid --probe /dev/vdb >/dev/null || probe=$?
if [ "$probe" = 2 ]; then
  mke2fs -q -t ext4 -m 0 -L bothy-data -E lazy_journal_init=1 /dev/vdb
fi
