package e2e

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

// launch runs app on targets that were down, once their `up` has reached every
// storage. A sender skips what it scraped before its queues ran, and this way
// that is none of the app's samples.
func launch(t *testing.T, app harness.App, targets []*harness.Target, storages ...harness.Storage) {
	t.Helper()
	for _, target := range targets {
		for _, storage := range storages {
			awaitSeries(t, storage, fmt.Sprintf("up{instance=%q}", target.Address), 1)
		}
	}
	for _, target := range targets {
		target.Run(app)
	}
}

// awaitSeries waits until the storage has at least n series that match.
func awaitSeries(t *testing.T, storage harness.Storage, selector string, n int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%d series of %s are stored", n, selector), func() error {
		if got := len(storage.Read(selector)); got < n {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
}

// awaitNewer waits until every series that matches, and has not ended, has a sample after the time.
func awaitNewer(t *testing.T, storage harness.Storage, selector string, after time.Time) {
	t.Helper()
	awaitSeries(t, storage, selector, 1)
	harness.Eventually(t, selector+" has caught up", func() error {
		for key, series := range storage.Read(selector) {
			if last := series.Last(); last.Timestamp <= after.UnixMilli() && !last.IsStale() {
				return fmt.Errorf("%s is %d ms behind", key, after.UnixMilli()-last.Timestamp)
			}
		}
		return nil
	})
}

// awaitSame waits until the series that match are the same in both storages, up to now.
func awaitSame(t *testing.T, got, want harness.Storage, selector string) {
	t.Helper()
	now := time.Now()
	harness.Eventually(t, selector+" is stored untouched", func() error {
		return got.Read(selector).Between(time.Time{}, now).Diff(want.Read(selector).Between(time.Time{}, now))
	})
}

// awaitAdmitted waits until the storage has exactly n of the series that
// match, each with every sample that the sender has scraped up to now.
func awaitAdmitted(t *testing.T, storage, sender harness.Storage, selector string, n int) {
	t.Helper()
	awaitSeries(t, storage, selector, n)
	now := time.Now()
	harness.Eventually(t, fmt.Sprintf("%d whole series of %s are stored", n, selector), func() error {
		stored := storage.Read(selector)
		if len(stored) > n {
			t.Fatalf("%d series of %s are stored, over the limit of %d", len(stored), selector, n)
		}
		return stored.Between(time.Time{}, now).Diff(sender.Read(selector).Among(stored).Between(time.Time{}, now))
	})
}

// awaitLearned waits until the guard has history enough for findings.
func awaitLearned(t *testing.T, guard *harness.Guard) {
	t.Helper()
	harness.Eventually(t, "the guard has learned the steady state", func() error {
		if r := guard.Report(); r.OfferedSeries == 0 || !r.LearningUntil.IsZero() {
			return fmt.Errorf("%d series, learning until %v", r.OfferedSeries, r.LearningUntil)
		}
		return nil
	})
}

// awaitFinding waits until the guard has one finding.
func awaitFinding(t *testing.T, guard *harness.Guard) report.Finding {
	t.Helper()
	var findings []report.Finding
	harness.Eventually(t, "there is one finding", func() error {
		findings = guard.Report().Findings
		return equal("findings", len(findings), 1)
	})
	return findings[0]
}

func ruleNamed(t *testing.T, r report.Report, name string) report.Rule {
	t.Helper()
	for _, rule := range r.Rules {
		if rule.Name == name {
			return rule
		}
	}
	t.Fatalf("the report has no rule %q: %+v", name, r.Rules)
	return report.Rule{}
}

// fullest describes a limit's fullest budget as "used/max".
func fullest(rule report.Rule) string {
	if len(rule.Budgets) == 0 {
		return "no budget"
	}
	return fmt.Sprintf("%d/%d", rule.Budgets[0].Used, rule.Budgets[0].Max)
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// near fails for a want of 0 too, which an empty query yields.
func near[T int | uint64 | float64](what string, got, want T, tolerance float64) error {
	if math.Abs(float64(got)/float64(want)-1) <= tolerance {
		return nil
	}
	return fmt.Errorf("%s: got %v, want %v within %g%%", what, got, want, 100*tolerance)
}

// expect fails the test for an error, and goes on.
func expect(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

// expectNoneFailed checks that the sender has given up on no sample.
func expectNoneFailed(t *testing.T, sender *harness.Prometheus) {
	t.Helper()
	for _, kind := range []string{"samples", "histograms"} {
		expect(t, equal("the sender's failed "+kind, sender.OwnMetric("prometheus_remote_storage_"+kind+"_failed_total"), 0))
	}
}

// expectNoneRefused checks that the storage behind the proxy has refused no request.
func expectNoneRefused(t *testing.T, proxy *harness.Proxy) {
	t.Helper()
	if refusals := proxy.Refusals(); len(refusals) > 0 {
		t.Errorf("the storage refused %d requests, the first with %q", len(refusals), refusals[0].Body)
	}
}

// rise is how much a counter rose over its samples, with resets read as PromQL reads them.
func rise(samples []harness.Sample) float64 {
	total, previous := 0.0, math.NaN()
	for _, sample := range samples {
		switch {
		case sample.IsStale():
			continue
		case sample.Value >= previous:
			total += sample.Value - previous
		case sample.Value < previous:
			total += sample.Value
		}
		previous = sample.Value
	}
	return total
}

// totalRise adds up the rise of each series.
func totalRise(stored harness.Stored) float64 {
	total := 0.0
	for _, series := range stored {
		total += rise(series.Samples)
	}
	return total
}

// rangeOf is the PromQL range that reaches from one time to another.
func rangeOf(from, to time.Time) string {
	return fmt.Sprintf("[%dms]", to.Sub(from).Milliseconds())
}

// expectNoSpike checks that no step of a merged counter is more than its sources
// rose around that time. A rise may be up to two scrapes late, or one early.
func expectNoSpike(t *testing.T, merged, sources harness.Stored) {
	t.Helper()
	const scrape = harness.DefaultScrapeInterval
	harness.Check(t, equal("merged series", len(merged), 1))
	for key, series := range merged {
		samples := slices.DeleteFunc(slices.Clone(series.Samples), harness.Sample.IsStale)
		for i := 1; i < len(samples); i++ {
			from, to := time.UnixMilli(samples[i-1].Timestamp), time.UnixMilli(samples[i].Timestamp)
			if step, most := rise(samples[i-1:i+1]), riseAround(sources, from.Add(-2*scrape), to.Add(scrape)); step > most {
				t.Errorf("%s rose by %v from %+v to %+v, and its sources by at most %v", key, step, samples[i-1], samples[i], most)
			}
		}
	}
}

// expectSameRise checks that a merged counter rose as its sources did, within 1%,
// from its first sample in a stretch of time to its last.
func expectSameRise(t *testing.T, merged, sources harness.Stored, from, to time.Time) {
	t.Helper()
	merged = merged.Between(from, to)
	harness.Check(t, equal("merged series", len(merged), 1))
	for key, series := range merged {
		first, last := time.UnixMilli(series.Samples[0].Timestamp), time.UnixMilli(series.Last().Timestamp)
		expect(t, near("the rise of "+key, rise(series.Samples), riseAround(sources, first, last), 0.01))
	}
}

// riseAround is how much the series rose from the values that they had at one time to those at another.
func riseAround(stored harness.Stored, from, to time.Time) float64 {
	return totalRise(stored.Between(time.Time{}, to)) - totalRise(stored.Between(time.Time{}, from))
}
