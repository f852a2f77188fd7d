#!/bin/bash
# Through a proxy, this npm makes a TLS connection for each request. A VM reaches this host without one.
mkdir -p /etc/bothy
npm config get registry | sed -E 's|^[a-z]+://([^/@]*@)?([A-Za-z0-9.-]+).*|\2|' >/etc/bothy/no-proxy
