description: MariaDB, running, with a database `dev`
accounts: {mysql: 702}
apt: [default-mysql-client, libmariadb-dev-compat, mariadb-server]
state: [/var/lib/mysql]
services: [mariadb.service]
