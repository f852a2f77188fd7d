#!/bin/bash
chromium --version
chromedriver --version
Xtigervnc -version
# A page's Chinese, Japanese and emoji would be blank without them.
for character in 65e5 1f642; do [ -n "$(fc-list ":charset=$character")" ] || exit 1; done
