#!/bin/bash
# The distribution's cluster is started by scripts that run as root, and its superuser has the name that most
# connection strings use. A superuser can run programs as the server's account, so here only root is one.
read -r version cluster _ < <(pg_lsclusters --no-header)
systemctl stop postgresql.service "postgresql@$version-$cluster.service"
pg_dropcluster "$version" "$cluster"
bin=/usr/lib/postgresql/$version/bin
data=/var/lib/postgresql/$version/main

cat >/etc/postgresql-common/pg_hba.conf <<'END'
local all root peer
host all root all reject
local all all trust
host all all 127.0.0.1/32 trust
host all all ::1/128 trust
END

# `postgres` acts as `dev`, so that either can use what the other made.
cat >/etc/postgresql-common/first-start.sql <<'END'
CREATE ROLE dev LOGIN CREATEDB CREATEROLE IN ROLE pg_checkpoint, pg_monitor, pg_signal_backend;
GRANT SET ON PARAMETER session_replication_role TO dev;
CREATE ROLE postgres LOGIN IN ROLE dev;
ALTER ROLE postgres SET role = dev;
ALTER DATABASE postgres OWNER TO dev;
CREATE DATABASE dev OWNER dev;
END
# Before 16, as in Debian 12, whoever may create roles may join them anyway.
((version < 16)) || echo "ALTER SYSTEM SET createrole_self_grant = 'set, inherit';" >>/etc/postgresql-common/first-start.sql

# Also runs when a rebuild brings another major version, which cannot read the old folder.
cat >/usr/local/lib/postgresql-first-start <<END
#!/bin/sh -e
[ ! -d $data ] || exit 0
rm -rf $data.new
$bin/initdb --username=root --encoding=UTF8 --locale=C.UTF-8 --auth=reject $data.new
$bin/postgres --single -D $data.new -c exit_on_error=on postgres </etc/postgresql-common/first-start.sql
mv $data.new $data
END
chmod 755 /usr/local/lib/postgresql-first-start

# The owner of a database may create an extension that is marked as trusted. Later packages bring further ones.
# Those whose purpose is to run programs or read files stay root's.
cat >/usr/local/lib/postgresql-trust-extensions <<'END'
#!/bin/sh
grep -LsE '^trusted *= *true' /usr/share/postgresql/*/extension/*.control |
  grep -vE '(pl(perl|python3|tcl|lua)u|plsh|plr|file_fdw|adminpack)[.]control$' |
  xargs --no-run-if-empty sed -i --follow-symlinks '$a trusted = true'
END
chmod 755 /usr/local/lib/postgresql-trust-extensions
echo 'DPkg::Post-Invoke {"/usr/local/lib/postgresql-trust-extensions || true";};' >/etc/apt/apt.conf.d/90bothy-postgresql
/usr/local/lib/postgresql-trust-extensions

cat >/etc/systemd/system/postgresql.service <<END
[Unit]
Description=PostgreSQL
[Service]
Type=notify
User=postgres
NoNewPrivileges=yes
# An extension's script runs as the superuser and can be tricked. So the server can write its own data and no more.
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
ReadWritePaths=/var/lib/postgresql
RuntimeDirectory=postgresql
ExecStartPre=/usr/local/lib/postgresql-first-start
ExecStart=$bin/postgres -D $data -c listen_addresses=localhost -c hba_file=/etc/postgresql-common/pg_hba.conf
ExecReload=kill -HUP \$MAINPID
KillMode=mixed
KillSignal=SIGINT
TimeoutSec=600
Restart=on-failure
[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
systemctl start postgresql.service
