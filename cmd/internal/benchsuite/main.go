// Command benchsuite measures pg_relay beside River, Graphile Worker and DBOS on one throwaway server, and
// prints each figure beside its target. Run it inside the repository, on an otherwise idle machine.
//
// It exits with 1 if a run fails or a "must" is missed.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"pg_relay/pg/pgtest"
)

// section is a table of the report, under its heading in docs/performance.md.
type section struct {
	title    string
	measures []measure
}

// sections is the whole suite, in the order of the report.
var sections = []section{
	{"Beside River and Graphile Worker", []measure{throughputMeasure, latencyMeasure, workersMeasure}},
	{"Workflows", []measure{workflowsMeasure}},
	{"Under load", []measure{
		orderedMeasure, backlogMeasure, neighboursMeasure, snapshotMeasure, notifyMeasure, topicMeasure, roleMeasure,
		keysMeasure, processorsMeasure, growthMeasure, leaseMeasure,
	}},
	{"Memory, idle cost and delays", []measure{memoryMeasure, idleMeasure, deferredMeasure, webhookMeasure, requestsMeasure, dashboardMeasure}},
	{"Many channels, stuck events and large inputs", []measure{
		stuckMeasure, channelsMeasure, sharingMeasure, burstsMeasure, sizesMeasure, controlMeasure,
	}},
	{"Webhooks by batch size", []measure{sendsMeasure}},
}

type options struct {
	measures []measure
	runs     int
	scale    float64
	json     bool
	binary   string // empty: build one
}

func main() {
	opts, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "benchsuite:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, opts, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchsuite:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string, stderr io.Writer) (options, error) {
	var names []string
	var measures []measure
	for _, s := range sections {
		for _, m := range s.measures {
			names, measures = append(names, m.name), append(measures, m)
		}
	}
	var opts options
	flags := flag.NewFlagSet("benchsuite", flag.ContinueOnError)
	flags.SetOutput(stderr)
	only := flags.String("only", strings.Join(names, ","), "the measures to take")
	flags.IntVar(&opts.runs, "runs", 3, "runs of each trial; the median counts, also of a ratio")
	flags.Float64Var(&opts.scale, "scale", 1, "multiplies every size and duration; the targets are meant for 1")
	flags.BoolVar(&opts.json, "json", false, "print JSON, with every run's figures, instead of Markdown")
	flags.StringVar(&opts.binary, "binary", "", "install and measure the pg_relay at this `path`, instead of building one")
	noPeers := flags.Bool("no-peers", false, "leave out River, Graphile Worker and DBOS")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	if inRange := opts.runs >= 1 && opts.scale >= 0.001 && opts.scale <= 10; !inRange || flags.NArg() > 0 {
		return opts, errors.New("give only flags, with --runs from 1 and --scale from 0.001 to 10")
	}
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.Index(names, strings.ToLower(strings.TrimSpace(name)))
		if i < 0 {
			return opts, fmt.Errorf("--only %q is not one of: %s", name, strings.Join(names, ", "))
		}
		m := measures[i]
		if *noPeers {
			m = m.withoutPeers()
		}
		opts.measures = append(opts.measures, m)
	}
	return opts, nil
}

func run(ctx context.Context, opts options, stdout, stderr io.Writer) error {
	var r report
	if err := pgtest.Run(func(t pgtest.T) {
		s := newSuite(ctx, t, opts, stderr)
		taken := s.take(opts.measures, opts.runs)
		r = newReport(opts, s.describe(), taken)
	}); err != nil {
		return err
	}
	if opts.json {
		if err := json.NewEncoder(stdout).Encode(r); err != nil {
			return err
		}
	} else {
		r.writeMarkdown(stdout)
	}
	return r.shortfall()
}
