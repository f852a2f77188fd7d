#!/bin/bash
# Unpacks the GitHub Actions runner from the archive in $1, and becomes it.
set -eu
mkdir ~/actions-runner
cd ~/actions-runner
tar --extract --gzip --file "$1"
rm "$1"
exec ./run.sh
