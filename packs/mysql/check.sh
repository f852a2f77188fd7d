#!/bin/bash
sql() { mysql --batch --skip-column-names "$@"; }

sql dev --execute 'CREATE DATABASE trial'
sql --host 127.0.0.1 --user root trial --execute 'CREATE TABLE answer AS SELECT 42'
[ "$(sql --host 127.0.0.1 trial --execute 'SELECT * FROM answer; DROP DATABASE trial')" = 42 ]

[[ $(sql --execute "SELECT 1 INTO OUTFILE '/tmp/trial'" 2>&1) == *denied* ]]
[[ $(sql --host 127.0.0.1 --user root --execute 'DELETE FROM mysql.global_priv WHERE false' 2>&1) == *denied* ]]

sql --execute "CALL mysql.add_login('root', 'it''s'); CALL mysql.add_login('trial', 'word')"
sql --host 127.0.0.1 --user root "--password=it's" dev --execute 'DO 1'
sql --host 127.0.0.1 --user root dev --execute "CALL mysql.add_login('root', '')"
[[ $(sql --user trial --password=word --execute 'CREATE USER other' 2>&1) == *'CREATE USER privilege'* ]]
[[ $(sql --user root "--password=it's" --execute 'DO 1' 2>&1) == *denied* ]]
[[ $(sql --execute "CALL mysql.let_in('root@localhost', '')" 2>&1) == *denied* ]]
sudo mariadb --execute "DROP USER trial@localhost, trial@'127.0.0.1'"
