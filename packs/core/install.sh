#!/bin/bash
# The commonest locale. The guest program compiles any other when a host first asks for it, and leaves the same mark.
localedef -i en_US -f UTF-8 en_US.UTF-8
mkdir -p /var/lib/bothy/locales
: >/var/lib/bothy/locales/en_US.UTF-8
