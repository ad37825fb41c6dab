package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/series"
)

const twoLimits = `
limits:
  - {name: per-metric, by: [__name__], max_series: 10000}
  - {name: all, max_series: 2000000}
`

const threeRelabellings = `
rewrites:
  - name: relabel
    relabel_configs:
      - {source_labels: [__name__], regex: "go_gc_.*|container_(tasks_state|memory_failures_total)", action: drop}
      - {regex: prometheus, action: labeldrop}
      - {source_labels: [instance], regex: "(.*):9100", target_label: host}
`

func BenchmarkPlan(b *testing.B) {
	var perMetric strings.Builder
	perMetric.WriteString("limits:\n")
	for i := range 500 {
		fmt.Fprintf(&perMetric, "  - {name: r%d, match: container_metric_%[1]d_total, max_series: 10000}\n", i)
	}
	for _, c := range []struct {
		name, rules   string
		seriesPerName int
	}{
		{"two limits", twoLimits, 8},
		{"500 rules", perMetric.String(), 8},
		{"500 rules and no name twice in a row", perMetric.String(), 1},
		{"three relabellings", threeRelabellings, 8},
	} {
		b.Run(c.name, func(b *testing.B) {
			all := make([]series.Labels, 2048)
			for i := range all {
				all[i] = series.FromStrings("__name__", fmt.Sprintf("container_metric_%d_total", i/c.seriesPerName%500),
					"cluster", "eu-1", "container", "app", "instance", fmt.Sprintf("node-%d:9100", i/100), "job", "cadvisor",
					"namespace", "shop", "pod", fmt.Sprint("app-", i), "prometheus", "monitoring/main")
			}
			p := mustParse(b, c.rules).For("")
			var plan Plan
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				p.Plan(all[i%2048], &plan)
			}
		})
	}
}
