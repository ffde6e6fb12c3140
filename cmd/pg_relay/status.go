package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"pg_relay/cmd/pg_relay/status"
	"pg_relay/pg/monitor"
)

const statusInterval = 2 * time.Second

type statusOptions struct {
	json, watch bool
	maxWait     seconds
}

func newStatusCommand() *cobra.Command {
	o := statusOptions{maxWait: seconds(status.DefaultMaxWait)}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether the queue is healthy, what is stuck, and why",
		Long: `Show the fleet, the Processors and each channel's backlog, and name any trouble with its remedy.
It connects as the libpq variables say, with a role that has had pgrelay.grant_monitor().

Exit status: 0 healthy; 1 warning; 2 critical (no Processor, or no database); 3 unknown (login or rights).`,
		Example: `  PGUSER=monitor pg_relay status
  pg_relay status --json | jq '.findings[].problem'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return o.run(ctx, cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&o.json, "json", false, "write each report as one line of JSON")
	cmd.Flags().BoolVar(&o.watch, "watch", false, "report every 2 seconds until interrupted")
	addMaxWaitFlag(cmd, &o.maxWait)
	return cmd
}

func addMaxWaitFlag(cmd *cobra.Command, maxWait *seconds) {
	cmd.Flags().Var(maxWait, "max-wait", "how long an event may wait or run before that counts as trouble")
}

func (o statusOptions) run(ctx context.Context, out io.Writer) error {
	client, err := monitor.Open("", "pg_relay status")
	if err != nil {
		return o.finish(out, status.Failed(err))
	}
	defer client.Close()
	read := func() status.Report {
		snapshot, err := client.Snapshot(ctx)
		if err != nil {
			return status.Failed(err)
		}
		return status.Judge(snapshot, time.Duration(o.maxWait))
	}
	if !o.watch {
		return o.finish(out, read())
	}
	for report := read(); ctx.Err() == nil; report = read() {
		if err := o.print(out, report); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(statusInterval):
		}
	}
	return nil
}

// finish prints a report and turns its level into the exit status.
func (o statusOptions) finish(out io.Writer, report status.Report) error {
	if err := o.print(out, report); err != nil || report.Level == status.OK {
		return err
	}
	return exitError(report.Level)
}

func (o statusOptions) print(out io.Writer, report status.Report) error {
	if o.json {
		return json.NewEncoder(out).Encode(report)
	}
	text := report.Text()
	if file, ok := out.(*os.File); o.watch && ok && isatty.IsTerminal(file.Fd()) {
		text = "\x1b[H\x1b[2J" + text // clears the screen
	} else if o.watch {
		text += "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}
