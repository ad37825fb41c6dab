// Package savings is what "recommend" and "check --queries" do without a guard, and what they print.
package savings

import (
	"fmt"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/cli/fetch"
	"github.com/cardguard/cardguard/internal/cli/scrape"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/series"
)

// inventoryBytes holds some two million series. More are sampled.
const inventoryBytes = 128 << 20

// Scrapes gathers the series and types of scrape bodies.
type Scrapes struct {
	target        series.Labels
	replicaLabels []string
	hasher        series.Hasher
	inventory     *inventory.Inventory
	types         *metrictype.Table
	withoutJob    int
}

func unlimited() *memory.Account { return memory.NewBudget(math.MaxInt64).NewAccount(memory.Cache) }

// NewScrapes returns an empty Scrapes, whose series get a target's labels.
func NewScrapes(target series.Labels, replicaLabels []string) *Scrapes {
	return &Scrapes{
		target: target, replicaLabels: replicaLabels, hasher: series.NewHasher(0),
		inventory: inventory.New(inventoryBytes, unlimited()), types: metrictype.NewTable(unlimited()),
	}
}

// Add reads a body.
func (s *Scrapes) Add(body fetch.Body) (err error) {
	var ls series.Labels
	for line := range scrape.Lines(body.Text) {
		if ls, err = line.Labels(ls); err != nil {
			return fmt.Errorf("%s:%d: %w", body.Name, line.Number, err)
		}
		ls = slices.DeleteFunc(scrape.WithTargetLabels(ls, s.target), func(l series.Label) bool { return slices.Contains(s.replicaLabels, l.Name) })
		if ls.Get("job") == "" {
			s.withoutJob++
		}
		s.inventory.ObserveLabels(s.hasher, ls)
	}
	if ls == nil {
		return fmt.Errorf("%s: holds no series", body.Name)
	}
	for family, typ := range scrape.Types(body.Text) {
		s.types.Learn(family, typ)
	}
	return nil
}

// Advise returns the rules for the bodies' series, as those of a tenant.
func (s *Scrapes) Advise(queries *usage.Set, tenant recommend.Tenant, opts recommend.Options) (report.Recommendations, error) {
	tenant.Metrics, tenant.Hasher, tenant.TypeOf = s.inventory.Snapshot(), s.hasher, usage.TypesIn(s.types)
	advice, err := recommend.Advise(queries, tenant, opts)
	if s.withoutJob > 0 {
		advice.Warnings = append(advice.Warnings, "Some series have no job, so they are taken to match whatever target labels a query asks for. For closer advice give --label=job=NAME.")
	}
	return advice, err
}
