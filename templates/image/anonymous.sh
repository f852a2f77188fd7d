#!/bin/bash
# Takes a VM's identity out of a copy of its system disk. The host's key is overwritten, since its blocks would remain.
set -eu
shred --iterations=0 --zero /etc/ssh/ssh_host_*key
sync
rm -f /etc/ssh/ssh_host_* /var/lib/bothy/user/{info.json,info.txt,status.txt}
umount /etc/machine-id 2>/dev/null || true
: >/etc/machine-id
