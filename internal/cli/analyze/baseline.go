package analyze

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/report"
)

// Baseline is an earlier state to compare with.
type Baseline struct {
	report report.Report
	// values is as in a census, or nil for a baseline that was read from a report.
	values *idtable.Table
}

// ReadBaseline takes a scrape body, or a report in JSON.
func ReadBaseline(opts Options, body fetch.Body) (*Baseline, error) {
	if text := []byte(body.Text); json.Valid(text) {
		var file struct {
			report.Report
			Data *report.Report `json:"data"`
		}
		err := json.Unmarshal(text, &file)
		if file.Data != nil {
			file.Report = *file.Data
		}
		if err != nil || file.OfferedSeries <= 0 || file.Metrics == nil {
			return nil, fmt.Errorf("%s: this JSON is not a report with series in it, such as analyze --output=json prints", body.Name)
		}
		return &Baseline{report: file.Report}, nil
	}
	a, err := Run(opts, body)
	if err != nil {
		return nil, err
	}
	return &Baseline{report: a.Report(math.MaxInt), values: &a.census.values}, nil
}

// Change is a number of offered series, in the baseline and now.
type Change struct {
	Metric      string
	Before, Now int
}

// Comparison is what has grown since a baseline, most first.
type Comparison struct {
	Total   Change
	Metrics []Change
	Drivers []report.Driver
}

// Compare returns lists of at most limit items.
func (a *Analysis) Compare(baseline *Baseline, limit int) Comparison {
	c := Comparison{Total: Change{Before: baseline.report.OfferedSeries, Now: a.offered.Len()}, Drivers: []report.Driver{}}
	before, unlisted := map[string]int{}, baseline.report.OfferedSeries
	for _, m := range baseline.report.Metrics {
		before[m.Name] = m.OfferedSeries
		unlisted -= m.OfferedSeries
	}
	for name, m := range a.census.metrics {
		// A report that lists only the largest metrics says nothing about the others.
		if was, listed := before[name]; m.offered > was && (listed || unlisted == 0) {
			c.Metrics = append(c.Metrics, Change{Metric: name, Before: was, Now: m.offered})
		}
	}
	c.Metrics = largest(c.Metrics, limit, func(m Change) (int, string) { return m.Now - m.Before, m.Metric })
	if baseline.values == nil {
		return c
	}

	gained := make([]int, len(a.census.labels))
	for shard := range idtable.Shards {
		for value, place := range a.census.values.Shard(shard) {
			if baseline.values.Get(value) == 0 {
				gained[place-1]++
			}
		}
	}
	for i, l := range a.census.labels {
		if gained[i] > 0 && before[l.metric.name] > 0 {
			c.Drivers = append(c.Drivers, report.Driver{Metric: l.metric.name, Label: l.name, NewValues: gained[i]})
		}
	}
	c.Drivers = largest(c.Drivers, limit, func(d report.Driver) (int, string) { return d.NewValues, d.Metric + " " + d.Label })
	return c
}

// Growth is a percentage. It is kept as a fraction, so that growth of exactly
// that much is never taken for more.
type Growth struct{ percent *big.Rat }

var percentage = regexp.MustCompile(`^(\d+(\.\d+)? ?%|0)$`)

// ParseGrowth reads a percentage. It asks for the sign, since 0.5 could mean two things.
func ParseGrowth(text string) (Growth, error) {
	percent, ok := new(big.Rat), percentage.MatchString(text)
	if ok {
		_, ok = percent.SetString(strings.TrimRight(text, " %"))
	}
	if !ok {
		return Growth{}, fmt.Errorf("%q is not a percentage such as 10%%", text)
	}
	return Growth{percent: percent}, nil
}

// Exceeds reports whether the series grew by more than allowed.
func (c Change) Exceeds(allowed Growth) bool {
	return big.NewRat(100*int64(c.Now-c.Before), int64(c.Before)).Cmp(allowed.percent) > 0
}

// Percent writes the change as in +12.5%, or as "new".
func (c Change) Percent() string {
	if c.Before == 0 {
		return "new"
	}
	return fmt.Sprintf("%+.1f%%", 100*float64(c.Now-c.Before)/float64(c.Before))
}
