package main

import (
	"fmt"
	"slices"
	"time"

	"pg_relay/pg/pgtest"
)

// measure is a group of rows in the report.
type measure struct {
	name string
	rows []row
}

// row is one figure, alone or as a ratio to the best of its baselines.
type row struct {
	title     string
	figure    figure
	against   []figure
	must, aim float64 // 0: none
}

type figure struct {
	trial  *trial
	metric metric
}

type metric struct {
	name, unit string
	lowerWins  bool
}

var (
	perSecond = metric{name: "rate", unit: "/s"}
	medianMS  = metric{name: "median", unit: " ms", lowerWins: true}
	p99MS     = metric{name: "p99", unit: " ms", lowerWins: true}
	peakMB    = metric{name: "peak", unit: " MB", lowerWins: true}
)

// trial is one workload on a database of its own. Rows that share a trial share its runs.
type trial struct {
	name string
	once bool // too long to repeat, and not a matter of timing
	peer bool // of River, Graphile Worker or DBOS
	run  func(s *suite, t pgtest.T) readings
}

type readings map[metric]float64

func (tr *trial) rate() figure { return figure{tr, perSecond} }

// results holds each figure's value in every run. A trial that failed in any run has no figures.
type results struct {
	values   map[figure][]float64
	failures map[*trial]error
}

func (r results) median(f figure) (value float64, ok bool) {
	if len(r.values[f]) == 0 || r.failures[f.trial] != nil {
		return 0, false
	}
	return median(r.values[f]), true
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// withoutPeers leaves the rows that have a peer as their baseline with their own figure, and no target.
func (m measure) withoutPeers() measure {
	rows := slices.Clone(m.rows)
	for i, r := range rows {
		if slices.ContainsFunc(r.against, func(f figure) bool { return f.trial.peer }) {
			rows[i] = row{title: r.title, figure: r.figure}
		}
	}
	return measure{m.name, rows}
}

// trialsOf lists each trial once, and close to its first baseline.
func trialsOf(measures []measure) (trials []*trial) {
	for _, m := range measures {
		for _, r := range m.rows {
			at := len(trials)
			if len(r.against) > 0 && slices.Contains(trials, r.against[0].trial) {
				at = slices.Index(trials, r.against[0].trial)
			}
			for _, f := range append([]figure{r.figure}, r.against...) {
				if !slices.Contains(trials, f.trial) {
					trials = slices.Insert(trials, at, f.trial)
					at++
				}
			}
		}
	}
	return trials
}

// take runs every trial in turn, round after round, so that a slow spell of the machine hits both sides of a ratio.
func (s *suite) take(measures []measure, runs int) results {
	all := results{values: map[figure][]float64{}, failures: map[*trial]error{}}
	for round := 1; round <= runs; round++ {
		for _, tr := range trialsOf(measures) {
			if round > 1 && tr.once || all.failures[tr] != nil {
				continue
			}
			began, summary := time.Now(), ""
			err := pgtest.Run(func(t pgtest.T) {
				for m, value := range tr.run(s, t) {
					all.values[figure{tr, m}] = append(all.values[figure{tr, m}], value)
					summary += fmt.Sprintf("%s %s%s  ", m.name, number(value), m.unit)
				}
			})
			if s.ctx.Err() != nil {
				s.scope.Fatalf("interrupted")
			}
			if err != nil {
				all.failures[tr], summary = err, "FAILED: "+err.Error()+" "
			}
			fmt.Fprintf(s.progress, "run %d/%d  %-40s %s(%.0f s)\n", round, runs, tr.name, summary, time.Since(began).Seconds())
		}
	}
	return all
}
