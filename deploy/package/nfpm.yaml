# Read by the script "build", which sets the variables.
name: pg-relay # Debian allows no underscore
arch: ${ARCH}
version: ${VERSION}
section: database
priority: optional
maintainer: The pg_relay project
description: |-
  Event processor for PostgreSQL
  Runs SQL, mail, webhook and file actions for the events that transactions
  queue with pgrelay.notify(), and records each outcome.
recommends:
  - ca-certificates
contents:
  - src: ${USR}/
    dst: /usr # with a trailing slash, nfpm would flatten the tree
    expand: true
  - dst: /etc/pg_relay
    type: dir
    file_info: {mode: 0755}
  - src: deploy/systemd/pg_relay.env
    dst: /etc/pg_relay/pg_relay.env
    type: config|noreplace
    file_info: {mode: 0600}
scripts:
  postinstall: deploy/package/postinstall
  preremove: deploy/package/preremove
  postremove: deploy/package/postremove
