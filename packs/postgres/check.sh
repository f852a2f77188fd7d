#!/bin/bash
sql() { psql --quiet --no-align --tuples-only --set ON_ERROR_STOP=1 "$@"; }

createdb trial
sql postgres://postgres:any@localhost/trial -c 'CREATE EXTENSION pgcrypto; CREATE TABLE answer AS SELECT 42'
sql trial -c 'CREATE EXTENSION earthdistance CASCADE; CREATE EXTENSION pg_stat_statements'
[ "$(sql trial -c 'TABLE answer')" = 42 ]
dropdb trial

[[ $(sql -c "COPY (SELECT) TO PROGRAM 'true'" 2>&1) =~ 'permission denied'|'must be superuser' ]]
[[ $(sql -c 'CREATE EXTENSION file_fdw' 2>&1) == *'permission denied'* ]]
[[ $(sql --username root -c '' 2>&1) == *'Peer authentication failed'* ]]
[[ $(sql --username root --host localhost -c '' 2>&1) == *'rejects connection'* ]]

as_server() { sudo psql --username root dev --quiet -c "COPY (SELECT) TO PROGRAM '$1'"; }
as_server 'test -w /var/lib/postgresql && ! test -w /etc/postgresql && ! test -w /var/log/postgresql && ! ls /home'
