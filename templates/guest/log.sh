#!/bin/bash
# Prints a task's log, which is empty until the task has run.
exec perl - '{{ log }}' '{{ extent }}' <<<'{{ reader }}'
