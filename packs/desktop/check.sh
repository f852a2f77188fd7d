#!/bin/bash
chromedriver --version
Xtigervnc -version
xdotool version
