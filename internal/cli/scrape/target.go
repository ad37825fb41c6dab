package scrape

import (
	"iter"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/series"
)

// WithTargetLabels adds a target's labels to a scraped series. As in Prometheus, a
// scraped label of the same name becomes exported_<name>.
func WithTargetLabels(ls, target series.Labels) series.Labels {
	for i := range ls {
		name := ls[i].Name
		if target.Get(name) == "" {
			continue
		}
		for target.Get(name) != "" || ls.Get(name) != "" {
			name = "exported_" + name
		}
		ls[i].Name = name
	}
	ls = append(ls, target...)
	ls.Sort()
	return ls
}

// Types yields each family that a body gives a type, with that type.
func Types(body string) iter.Seq2[string, model.MetricType] {
	return func(yield func(string, model.MetricType) bool) {
		for line := range strings.Lines(body) {
			line = skipBlanks(strings.TrimRight(line, " \t\r\n"))
			if _, typ, ok := declaredType(line); ok {
				_, rest, _ := strings.Cut(line[:len(line)-len(typ)], "TYPE")
				if !yield(strings.Trim(rest, " \t\""), model.MetricType(typ)) {
					return
				}
			}
		}
	}
}
