package main

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRowsAreJudgedByMediansAgainstTheBestBaseline(t *testing.T) {
	ours, slow, fast, broken := &trial{name: "ours"}, &trial{name: "slow"}, &trial{name: "fast"}, &trial{name: "broken"}
	taken := results{failures: map[*trial]error{broken: errors.New("lost an event")}, values: map[figure][]float64{
		ours.rate(): {9000, 100, 300}, slow.rate(): {50}, fast.rate(): {100, 200}, broken.rate(): {1},
		{ours, p99MS}: {3}, {slow, p99MS}: {8}, {fast, p99MS}: {2},
	}}
	rates, delays := []figure{slow.rate(), fast.rate()}, []figure{{fast, p99MS}, {slow, p99MS}}
	r := newReport(options{runs: 3, scale: 1, measures: []measure{{"all", []row{
		{"a", ours.rate(), rates, 1, 2},
		{"b", ours.rate(), rates, 2, 3},
		{"c", ours.rate(), rates, 3, 6},
		{"d", figure{ours, p99MS}, delays, 1, 0.5},
		{"e", figure{ours, p99MS}, nil, 100, 0},
		{"f", ours.rate(), rates, 0, 0},
		{"g", ours.rate(), []figure{slow.rate(), broken.rate()}, 0, 0},
	}}}}, nil, taken)

	var out strings.Builder
	r.writeMarkdown(&out)
	require.Contains(t, out.String(), `
| a | 300/s | 150/s (fast) | 2.00× | ≥ 1× | ≥ 2× | aim met |
| b | 300/s | 150/s (fast) | 2.00× | ≥ 2× | ≥ 3× | must met |
| c | 300/s | 150/s (fast) | 2.00× | ≥ 3× | ≥ 6× | MISSED |
| d | 3.00 ms | 2.00 ms (fast) | 1.50× | ≤ 1× | ≤ 0.5× | MISSED |
| e | 3.00 ms |  |  | ≤ 100 ms |  | must met |
| f | 300/s | 150/s (fast) | 2.00× |  |  |  |
| g |  |  |  |  |  | FAILED |
`)
	require.EqualError(t, r.shortfall(), "MISSED: c\nMISSED: d\nFAILED: g")
}

func TestARatioComparesRunsOfTheSameRound(t *testing.T) {
	ours, theirs := &trial{name: "ours"}, &trial{name: "theirs"}
	// The machine slowed down between the two trials of the second round.
	taken := results{values: map[figure][]float64{ours.rate(): {200, 200, 100}, theirs.rate(): {100, 50, 50}}}
	require.InDelta(t, 2, row{figure: ours.rate(), against: []figure{theirs.rate()}}.judge(taken).Ratio, 1e-9)
}

func TestATrialRunsCloseToItsBaseline(t *testing.T) {
	trials := trialsOf([]measure{throughputMeasure, latencyMeasure, workflowsMeasure, roleMeasure})
	require.Equal(t, []*trial{roleDrain, defaultDrain, riverExactlyOnce}, trials[:3])
}

func TestEachSectionIsATableUnderItsHeading(t *testing.T) {
	opts, err := parseOptions(strings.Fields("--only throughput,webhook,idle --no-peers"), io.Discard)
	require.NoError(t, err)
	require.Equal(t, []*trial{defaultDrain, batchedDrain, batchedWebhooks, idleCost}, trialsOf(opts.measures))

	var out strings.Builder
	newReport(opts, nil, results{values: map[figure][]float64{defaultDrain.rate(): {1234567}}}).writeMarkdown(&out)
	require.Contains(t, out.String(), "at least once | 1,234,567/s |  |  |  |  |  |\n")
	require.Contains(t, out.String(), "|\n\n### Memory, idle cost and delays\n\n| Measure |")
	require.Equal(t, 2, strings.Count(out.String(), "| Measure |"))
}

func TestOptions(t *testing.T) {
	opts, err := parseOptions([]string{"--only", "Notify, idle"}, io.Discard)
	require.NoError(t, err)
	require.Equal(t, []*trial{keyedCalls, notifyCalls, bareInserts, idleCost}, trialsOf(opts.measures), "each is next to its baseline")

	for args, message := range map[string]string{"--only speed": "throughput, latency", "--runs 0": "from 1", "--scale NaN": "0.001 to 10"} {
		_, err := parseOptions(strings.Fields(args), io.Discard)
		require.ErrorContains(t, err, message)
	}
}
