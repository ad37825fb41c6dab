package main

import (
	"context"
	"fmt"

	"github.com/cardguard/cardguard/bench/load"
)

// A row adds one or two lines to the table.
type row struct {
	name    string
	measure func(context.Context, *bench) error
}

// Rows with the same requests stand together, so that those are encoded once.
var rows = []row{
	{"steady", steady},
	{"relabel", relabelled},
	{"merge", merged},
	{"merge-explosion", mergedExplosion},
	{"rules", manyRules},
	{"cluster", clustered},
	{"two-cores", twoCores},
	{"recommended", recommended},
	{"first", firstScrape},
	{"churn", churn},
	{"refused", tenthRefused},
	{"explosion", explosion},
	{"cluster-explosion", clusteredExplosion},
	{"one-explosion", oneExplosion},
	{"v2", besideUsual("Remote write 2.0", 0.8, recipe{name: "v2", shape: fixed(load.Shape{V2: true})})},
	{"v2-first", v2FromTheStart},
	{"tenants", besideUsual("1,000 tenants", 1.25, recipe{name: "tenants", cost: 1.25, shape: fixed(load.Shape{Tenants: 1000})})},
	{"teams", manyTeams},
	{"zstd", besideLimiter("zstd and unsorted labels", 2, recipe{name: "zstd", cost: 2, shape: fixed(load.Shape{Zstd: true, Unsorted: true})})},
	{"otlp", overOTLP},
	{"small", besideLimiter("100 samples a request", 1.7, recipe{name: "small", cost: 2.5, shape: fixed(load.Shape{Batch: 100})})},
	{"long-values", besideLimiter("Long values: two more of 500 bytes, a fifth of the series", 0, longValues)},
	{"thirty-labels", besideLimiter("Thirty labels a series, a fifth of the series", 0, thirtyLabels)},
	{"shuffled", besideLimiter("Shuffled order, half the series", 0, recipe{name: "shuffled", size: 0.5, cost: 1.5, shape: fixed(load.Shape{Shuffled: true})})},
	{"backlog", besideLimiter("Ten samples a series, a fifth of the series", 0, recipe{name: "backlog", size: 0.2, cost: 2.5, shape: fixed(load.Shape{Backlog: 9})})},
	{"disturbed", disturbed},
	{"merge-slow", slowStorage},
	{"rewritten", manyRewritten},
	{"large", tenfold},
	{"flood", flood},
	{"analyze", analyze},
}

var usualRequests = recipe{name: "steady"}

// roomyLimits are two limits that refuse nothing among fewer series than room.
func roomyLimits(room int) string {
	return fmt.Sprintf(`limits:
  - {name: per-metric, by: [__name__], max_series: %[1]d}
  - {name: per-cluster, by: [cluster], max_series: %[1]d}
`, room)
}

func guardWith(rules string) proxy { return proxy{program: cardguard, title: cardguard, rules: rules} }

func limiter(maxSeries int) proxy {
	return proxy{program: vmagent, title: "vmagent's limiter", args: []string{fmt.Sprint("-remoteWrite.maxHourlySeries=", maxSeries)}}
}

// passing returns the trials of cardguard and of vmagent in which limits let everything pass.
func (b *bench) passing(r recipe) (ours, theirs trial) {
	w := b.workload(r)
	room, all := 2*w.fleet.Len(), exactly(w.fleet.Len()*(1+w.shape.Backlog))
	return trial{name: r.name, workload: w, proxy: guardWith(roomyLimits(room)), want: all},
		trial{name: r.name + "-vmagent", workload: w, proxy: limiter(room), want: all}
}

// usual is the trial of the first row, with which cardguard is compared in others.
func (b *bench) usual() trial {
	t, _ := b.passing(usualRequests)
	t.proxy.title = "the first row"
	return t
}

// compare measures two trials, and adds their line.
func (b *bench) compare(ctx context.Context, path string, ours, theirs trial, judge func(ours, theirs result) []check) error {
	r, err := b.measure(ctx, theirs, ours)
	if err == nil {
		b.add(path, r[1], r[0], append(judge(r[1], r[0]), check{figure: r[1].note})...)
	}
	return err
}

// timesFaster judges throughput for each core and, unless mebibytes is 0, memory.
func timesFaster(times, mebibytes float64) func(ours, theirs result) []check {
	return func(ours, theirs result) []check {
		if mebibytes == 0 {
			return []check{faster(ours, theirs, times)}
		}
		return []check{faster(ours, theirs, times), fits(ours, mebibytes)}
	}
}

func timesTheCPU(times float64) func(ours, theirs result) []check {
	return func(ours, theirs result) []check { return []check{costlier(ours, theirs, times)} }
}

func besideLimiter(path string, times float64, r recipe) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		ours, theirs := b.passing(r)
		return b.compare(ctx, path, ours, theirs, timesFaster(times, 0))
	}
}

func besideUsual(path string, times float64, r recipe) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		ours, _ := b.passing(r)
		return b.compare(ctx, path, ours, b.usual(), timesTheCPU(times))
	}
}

func steady(ctx context.Context, b *bench) error {
	_, theirs := b.passing(usualRequests)
	if err := b.compareAboveFloor(ctx, "Counting and two limits, nothing refused", b.usual(), theirs, timesFaster(4, 110)); err != nil || b.only != "" {
		return err
	}
	bare := b.usual()
	bare.name, bare.proxy = "bare-relay", proxy{program: relay, title: "a bare relay", args: []string{"-bare"}}
	return b.compare(ctx, "The same, beside a relay that opens nothing", b.usual(), bare, timesTheCPU(0))
}

// compareAboveFloor adds a second line for the relay, which with these flags does the least that the job needs.
// It gets the same rules and requests as ours, and must deliver the same.
func (b *bench) compareAboveFloor(ctx context.Context, path string, ours, theirs trial, judge func(ours, theirs result) []check, flags ...string) error {
	if err := b.compare(ctx, path, ours, theirs, judge); err != nil || b.only != "" {
		return err
	}
	floor := ours
	floor.name, floor.proxy = ours.name+"-floor", proxy{program: relay, title: "the floor", rules: ours.proxy.rules, args: flags}
	return b.compare(ctx, "The same, beside the floor", ours, floor, func(ours, floor result) []check {
		best := faster(floor, b.results[theirs.name], 0)
		best.figure = "the floor has " + best.figure + " of vmagent"
		return []check{costlier(ours, floor, 0), best}
	})
}

// Flags of the relay.
const floorRules = "-rules=" + rulesFile

func floorLimit(maxSeries int) string { return fmt.Sprint("-max-series=", maxSeries) }
func floorMerging(w *workload) string { return fmt.Sprint("-merge-every=", w.interval()) }

func overOTLP(ctx context.Context, b *bench) error {
	ours, theirs := b.passing(recipe{name: "otlp", cost: 2.5, shape: fixed(load.Shape{OTLP: true})})
	return b.compareAboveFloor(ctx, "OTLP sums in gzip", ours, theirs, timesFaster(2, 0))
}

func clustered(ctx context.Context, b *bench) error {
	return b.compare(ctx, "Clustered, steady", withValkey(b.usual()), b.usual(), timesTheCPU(1.25))
}

func withValkey(t trial) trial {
	t.name, t.proxy.clustered, t.watch = "cluster-"+t.name, true, watchValkey
	return t
}
