#!/bin/bash
chromium --version
chromedriver --version
Xtigervnc -version
