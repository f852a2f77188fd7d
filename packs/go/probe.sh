#!/bin/bash
go mod init probe
go get github.com/google/uuid@v1.6.0

# A proxy may send large modules from another host. One byte of one shows which, even from a mirror that ignores ranges.
proxies=$(go env GOPROXY)
proxy=${proxies%%[,|]*}
if [[ $proxy == http* ]]; then
  curl --silent --show-error --fail --location --range 0-0 --max-time 30 \
    "${proxy%/}/github.com/klauspost/compress/@v/v1.16.4.zip" | head -c 1 >/dev/null || true
fi
