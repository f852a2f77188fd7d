#!/bin/bash
cat >/etc/mysql/mariadb.conf.d/90-bothy.cnf <<'END'
[mariadbd]
bind-address = 127.0.0.1
# Keeps root over TCP apart from root on the socket, who is the administrator.
skip-name-resolve
# The log is copied to each new VM's data disk.
innodb-log-file-size = 16M
END
systemctl restart mariadb.service

# Code often has its login built in. Whoever may create users could also change the administrator's, so this does it.
# A login gets every database but the server's own: the right to change those leads to the files of the server's account.
mariadb --delimiter=// mysql <<'SQL'
CREATE PROCEDURE let_in(account TEXT, password TEXT) SQL SECURITY DEFINER BEGIN
  EXECUTE IMMEDIATE CONCAT('CREATE OR REPLACE USER ', account,
    ' IDENTIFIED VIA mysql_native_password USING PASSWORD(', QUOTE(password), ') OR mysql_native_password');
  EXECUTE IMMEDIATE CONCAT('GRANT ALL ON `%`.* TO ', account);
  EXECUTE IMMEDIATE CONCAT('GRANT SELECT ON mysql.* TO ', account);
  EXECUTE IMMEDIATE CONCAT('GRANT SELECT ON sys.* TO ', account);
  EXECUTE IMMEDIATE CONCAT('GRANT PROCESS ON *.* TO ', account);
END//
CREATE PROCEDURE add_login(name VARCHAR(80), password VARCHAR(200)) SQL SECURITY DEFINER BEGIN
  IF name NOT REGEXP '^[A-Za-z0-9][A-Za-z0-9_.-]*\\z' THEN
    SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'the name has to be a plain word';
  END IF;
  CALL let_in(CONCAT(QUOTE(name), '@', QUOTE('127.0.0.1')), password);
  -- On the socket these are the server's own.
  IF name NOT IN ('root', 'mysql', 'mariadb.sys') THEN
    CALL let_in(CONCAT(QUOTE(name), '@localhost'), password);
  END IF;
END//
GRANT EXECUTE ON PROCEDURE add_login TO PUBLIC//
CALL add_login('dev', '')//
CALL add_login('root', '')//
CREATE DATABASE dev//
SQL
