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
	t := trial{name: "relabel", workload: w, proxy: ours, want: want}
	if err := b.compare(ctx, "Three relabel rules", t, trial{name: "relabel-vmagent", workload: w, proxy: theirs, want: want}, timesFaster(2, 200)); err != nil {
		return err
	}
	return b.besideFloor(ctx, t, recompressing)
}

func merged(ctx context.Context, b *bench) error {
	w := b.workload(usualRequests)
	sources := w.count(func(s fleet.Series) bool { return s.Labels.Get("job") == fleet.CAdvisor })
	if sources == 0 {
		return fmt.Errorf("the corpus has no %s.prom", fleet.CAdvisor)
	}
	// A merged series gets about one sample a scrape.
	outputs := sources / fleet.Nodes
	want := exactly(w.fleet.Len() - sources)
	want.mark = load.AppendLabel(nil, "job", fleet.CAdvisor)
	want.least.Marked, want.most.Marked = outputs*7/10, outputs*13/10
	ours := trial{name: "merge", workload: w, want: want,
		proxy: guardWith(`rewrites: [{name: no-instance, match: '{job="cadvisor"}', drop_labels: [instance]}]`)}

	// vmagent flushes by the wall clock. It needs about this interval for a scrape.
	seconds := max(1, 2*w.fleet.Len()/990_000)
	want.least.Marked, want.most.Marked = outputs/unpacedScrapes/2, sources/2
	theirs := trial{name: "merge-vmagent", workload: w, want: want, proxy: proxy{
		program: vmagent, title: "vmagent's stream aggregation", args: []string{"-remoteWrite.streamAggr.config=" + rulesFile},
		rules: fmt.Sprintf(`[{match: '{job="cadvisor"}', interval: %ds, without: [instance], outputs: [total]}]`, seconds),
	}}
	return b.compare(ctx, "Dropping `instance` from cAdvisor, merged", ours, theirs, timesFaster(2.5, 200))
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
