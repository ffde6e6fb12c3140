package main

import (
	"net/http"

	"github.com/spf13/cobra"

	"pg_relay/actors"
	"pg_relay/pg"
)

func observeCommands() []*cobra.Command { return nil }

// observer counts what the Processor does, for /metrics.
type observer struct{}

func newObserver() *observer { return &observer{} }

func (*observer) outcomes(string, []pg.Result)           {}
func (*observer) restarted(string)                       {}
func (*observer) handler(*actors.Processor) http.Handler { return http.NotFoundHandler() }
