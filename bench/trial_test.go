package main

import (
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/bench/load"
)

func TestMeasuredScrapesCrossOneBoundaryAfterAWarmSlice(t *testing.T) {
	for warmSlices := range 6 {
		w := workload{scrapes: scrapesPerSlice, warmSlices: warmSlices}
		warm, measured := w.warmUp(), w.measured()
		lastWarm, first, last := warm[len(warm)-1], measured[0], measured[len(measured)-1]
		if first != lastWarm+1 || first/scrapesPerSlice != lastWarm/scrapesPerSlice || last/scrapesPerSlice != warmSlices+1 {
			t.Errorf("scrapes %v warm up, and %v are measured", warm, measured)
		}
	}
}

func TestOneSampleTooFewOrTooManyFailsATrial(t *testing.T) {
	for got, ok := range map[load.Delivered]bool{{Plain: 2000}: true, {Plain: 1999}: false, {Plain: 2001}: false, {Plain: 2000, Marked: 1}: false} {
		if err := exactly(100).check(got, 20); (err == nil) != ok {
			t.Errorf("%+v: %v", got, err)
		}
	}
}

func TestTableSaysWhichTargetsAreMet(t *testing.T) {
	ours := result{nsPerSample: 300, peakBytes: 120 << 20, p99: 5 * time.Millisecond, samples: 1}
	theirs := result{title: "other", nsPerSample: 1200, samples: 1}
	b := &bench{}
	b.add("a", ours, theirs, faster(ours, theirs, 4), fits(ours, 110))
	b.add("b", ours, theirs, faster(ours, theirs, 4))
	b.add("c", ours, result{}, faster(ours, result{}, 4), fits(ours, 200))
	var table strings.Builder
	b.print(&table)
	const want = `
| a | 300 | 120 | 5.0 ms | other | 1200 |  |  | 4.00× the throughput (≥ 4); 120 MiB (≤ 110) | **no** |
| b | 300 | 120 | 5.0 ms | other | 1200 |  |  | 4.00× the throughput (≥ 4) | yes |
| c | 300 | 120 | 5.0 ms |  |  |  |  | 120 MiB (≤ 200) |  |
`
	if !strings.HasSuffix(table.String(), want) {
		t.Errorf("got\n%s\nwant it to end in%s", &table, want)
	}
}
