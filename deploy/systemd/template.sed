# Turns pg_relay.service into pg_relay@.service, so that the two cannot drift apart.
s|^Description=.*|& for database %i|
s|^Environment=PGUSER=|Environment=PGDATABASE=%i PGUSER=|
s|^EnvironmentFile=.*|EnvironmentFile=-/etc/pg_relay/%i.env|
s|pg_relay/spool$|&-%i|
