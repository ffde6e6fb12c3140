package main

import (
	"net/http"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"pg_relay/actors"
)

func serviceCommands() []*cobra.Command { return nil }

// serviceOptions holds the flags for service managers and monitors.
type serviceOptions struct{}

func (*serviceOptions) addFlags(*pflag.FlagSet) {}

// service is what a service manager sees of the Processor.
type service struct{}

func (d *daemon) openService() (*service, error) { return &service{}, nil }

func (*service) start(*actors.Processor, http.Handler) {}
func (*service) stopping()                             {}
func (*service) close()                                {}
