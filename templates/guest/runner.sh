#!/bin/bash
# Unpacks the GitHub Actions runner from the archive in $1, and becomes it.
set -eu
mkdir ~/actions-runner
cd ~/actions-runner
tar --extract --gzip --file "$1"
rm "$1"
# Its run.sh would turn most failures into exit code 0.
exec bin/Runner.Listener run
