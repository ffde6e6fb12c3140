package main

import "pg_relay/pg/extension"

// commit is set at link time.
var commit = "unknown"

func version() string { return extension.Version + " (commit " + commit + ")" }
