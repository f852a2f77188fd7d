#!/bin/bash
# Makes the two files from which the host boots this version of the kernel.
set -eu
version='{{ version }}'
# The script expects to find the modules of one kernel alone.
bash -c "basename() { echo \"\$0\"; }"$'\n''{{ make_initrd }}' "$version"
ln -sf "vmlinuz-$version" /boot/next-kernel
