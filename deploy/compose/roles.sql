-- Runs once, when the data volume is new. Each password is the last field of its role's password file.
\set app_password `cut -d: -f5- /run/secrets/app_pgpass | tr -d '\r' | sed 's/\\\(.\)/\1/g'`
\set pgrelay_password `cut -d: -f5- /run/secrets/pgrelay_pgpass | tr -d '\r' | sed 's/\\\(.\)/\1/g'`

CREATE ROLE app LOGIN PASSWORD :'app_password';
CREATE ROLE pgrelay LOGIN PASSWORD :'pgrelay_password';
CREATE DATABASE app OWNER app;
