package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

type verdict string

const (
	noTarget verdict = ""
	failed   verdict = "FAILED"
	missed   verdict = "MISSED"
	mustMet  verdict = "must met"
	aimMet   verdict = "aim met"
)

type report struct {
	Setup []string `json:"setup"`
	Runs  int      `json:"runs"`
	Scale float64  `json:"scale"`
	Lines []line   `json:"rows"`
}

// line is a row with its outcome. Must and Aim bound the ratio, or the figure where there is no baseline.
type line struct {
	Measure   string  `json:"measure"`
	Title     string  `json:"title"`
	Unit      string  `json:"unit"`
	LowerWins bool    `json:"lower_is_better"`
	Figure    value   `json:"figure,omitzero"`
	Baseline  value   `json:"baseline,omitzero"`
	Ratio     float64 `json:"ratio,omitzero"`
	Must      float64 `json:"must,omitzero"`
	Aim       float64 `json:"aim,omitzero"`
	Verdict   verdict `json:"verdict,omitzero"`
	Error     string  `json:"error,omitzero"`
}

type value struct {
	Trial  string    `json:"trial"`
	Median float64   `json:"median"`
	Runs   []float64 `json:"runs"`
}

func newReport(opts options, setup []string, taken results) report {
	r := report{Setup: setup, Runs: opts.runs, Scale: opts.scale}
	for _, m := range opts.measures {
		for _, row := range m.rows {
			l := row.judge(taken)
			l.Measure = m.name
			r.Lines = append(r.Lines, l)
		}
	}
	return r
}

func (r row) judge(taken results) line {
	m := r.figure.metric
	l := line{Title: r.title, Unit: m.unit, LowerWins: m.lowerWins, Must: r.must, Aim: r.aim}
	reaches := func(a, b float64) bool { return a == b || (a < b) == m.lowerWins }
	for i, f := range append([]figure{r.figure}, r.against...) {
		median, ok := taken.median(f)
		switch v := (value{f.trial.name, median, taken.values[f]}); {
		case !ok:
			l.Verdict, l.Error = failed, fmt.Sprintf("%s: %v", f.trial.name, taken.failures[f.trial])
			return l
		case i == 0:
			l.Figure = v
		case i == 1 || reaches(median, l.Baseline.Median):
			l.Baseline = v
		}
	}
	score := l.Figure.Median
	if len(r.against) > 0 {
		if l.Baseline.Median == 0 {
			l.Verdict, l.Error = failed, l.Baseline.Trial+": measured 0"
			return l
		}
		score = ratio(l.Figure, l.Baseline)
		l.Ratio = score
	}
	switch {
	case r.must == 0:
		l.Verdict = noTarget
	case !reaches(score, r.must):
		l.Verdict = missed
	case r.aim != 0 && reaches(score, r.aim):
		l.Verdict = aimMet
	default:
		l.Verdict = mustMet
	}
	return l
}

// ratio is the median of each round's own ratio, in which a slow spell of the machine cancels out.
func ratio(figure, baseline value) float64 {
	if len(figure.Runs) != len(baseline.Runs) || slices.Contains(baseline.Runs, 0) {
		return figure.Median / baseline.Median
	}
	ratios := slices.Clone(figure.Runs)
	for round := range ratios {
		ratios[round] /= baseline.Runs[round]
	}
	return median(ratios)
}

func (r report) shortfall() error {
	var errs []error
	for _, l := range r.Lines {
		if l.Verdict == failed || l.Verdict == missed {
			errs = append(errs, fmt.Errorf("%s: %s", l.Verdict, l.Title))
		}
	}
	return errors.Join(errs...)
}

func (r report) writeMarkdown(out io.Writer) {
	for _, fact := range r.Setup {
		fmt.Fprintln(out, "-", fact)
	}
	fmt.Fprintf(out, "- Runs of each trial: %d; the median counts, also of a ratio\n", r.Runs)
	if r.Scale != 1 {
		fmt.Fprintf(out, "- Every size and duration was multiplied by %g, so the sizes named above do not apply\n", r.Scale)
	}
	for i, l := range r.Lines {
		if title := sectionOf(l.Measure); i == 0 || title != sectionOf(r.Lines[i-1].Measure) {
			fmt.Fprintf(out, "\n### %s\n\n| Measure | pg_relay | Against | Ratio | Must | Aim | Result |\n|---|--:|--:|--:|--:|--:|---|\n", title)
		}
		fmt.Fprintf(out, "| %s |\n", strings.Join(l.cells(), " | "))
	}
}

func sectionOf(name string) string {
	for _, s := range sections {
		if slices.ContainsFunc(s.measures, func(m measure) bool { return m.name == name }) {
			return s.title
		}
	}
	return ""
}

func (l line) cells() []string {
	if l.Verdict == failed {
		return []string{l.Title, "", "", "", "", "", string(failed)}
	}
	var against, ratio string
	unit, bound := l.Unit, "≥ "
	if l.Baseline.Trial != "" {
		against, ratio, unit = fmt.Sprintf("%s%s (%s)", number(l.Baseline.Median), l.Unit, l.Baseline.Trial), fmt.Sprintf("%.2f×", l.Ratio), "×"
	}
	if l.LowerWins {
		bound = "≤ "
	}
	target := func(n float64) string {
		if n == 0 {
			return ""
		}
		return fmt.Sprintf("%s%s%s", bound, grouped(fmt.Sprint(n)), unit)
	}
	return []string{l.Title, number(l.Figure.Median) + l.Unit, against, ratio, target(l.Must), target(l.Aim), string(l.Verdict)}
}

// number shows at least three digits.
func number(n float64) string {
	decimals := 2 - int(min(2, max(0, math.Log10(math.Abs(n)))))
	return grouped(strconv.FormatFloat(n, 'f', decimals, 64))
}

// grouped puts commas between the thousands of a number that has no sign.
func grouped(digits string) string {
	whole, _, _ := strings.Cut(digits, ".")
	for i := len(whole) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
