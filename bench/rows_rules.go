package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
)

const droppedMetrics = "go_gc_.*|container_(tasks_state|memory_failures_total)|etcd_request_duration_seconds_bucket"

// relabelConfigs are in flow style, so that they fit into either program's file.
const relabelConfigs = `[{source_labels: [__name__], regex: "` + droppedMetrics + `", action: drop},
      {regex: "prometheus", action: labeldrop},
      {source_labels: [instance], regex: "(.*):9100", target_label: host}]
`

func relabelled(ctx context.Context, b *bench) error {
	w := b.workload(usualRequests)
	dropped := regexp.MustCompile("^(" + droppedMetrics + ")$")
	want := exactly(w.count(func(s fleet.Series) bool { return !dropped.MatchString(s.Labels.Metric()) }))
	want.mark = load.AppendLabel(nil, "prometheus", w.fleet.Series(nil, 0).Labels.Get("prometheus"))

	ours := guardWith("rewrites:\n  - name: three\n    relabel_configs: " + relabelConfigs)
	theirs := proxy{program: vmagent, title: "vmagent, the same rules", rules: relabelConfigs, args: []string{"-remoteWrite.relabelConfig=" + rulesFile}}
	return b.compareAboveFloor(ctx, "Three relabel rules", trial{name: "relabel", workload: w, proxy: ours, want: want},
		trial{name: "relabel-vmagent", workload: w, proxy: theirs, want: want}, timesFaster(2, 140), floorRules)
}

// manyRules gives each of the 500 largest metrics a limit of its own.
func manyRules(ctx context.Context, b *bench) error {
	t := b.usual()
	sizes := map[string]int{}
	t.count(func(s fleet.Series) bool {
		sizes[s.Labels.Metric()]++
		return true
	})
	names := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Or(sizes[b]-sizes[a], strings.Compare(a, b)) })
	names = names[:min(len(names), 500)]

	var rules strings.Builder
	rules.WriteString("limits:\n")
	for i, name := range names {
		fmt.Fprintf(&rules, "  - {name: limit-%d, match: %q, max_series: %d}\n", i, name, 2*t.fleet.Len())
	}
	t.name, t.proxy = "rules", guardWith(rules.String())
	return b.compare(ctx, fmt.Sprintf("%d rules, each for its own metric", len(names)), t, b.usual(), timesTheCPU(1.25))
}
