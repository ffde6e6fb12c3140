package main

import (
	"runtime/debug"

	"pg_relay/pg/extension"
)

// commit is set at link time, for builds that have no repository to ask.
var commit string

func version() string {
	revision := commit
	if info, ok := debug.ReadBuildInfo(); ok && revision == "" {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				revision = setting.Value[:min(len(setting.Value), 12)]
			}
		}
	}
	if revision == "" {
		return extension.Version
	}
	return extension.Version + " (commit " + revision + ")"
}
