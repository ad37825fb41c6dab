package guard

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
)

func smallMemory(o *Options) { o.MemoryLimit = 2 << 20 }

func (r *rig) wantWithinTheLimit() {
	r.Helper()
	if budget := r.guards[0].Memory(); budget.Used() > budget.Limit() {
		r.Errorf("the accounts hold %d bytes of %d: %+v", budget.Used(), budget.Limit(), r.guards[0].Stats().Memory)
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Between two measurements the budget goes by the accounts, and they decide who filled it.
func TestTheAccountsMatchTheHeap(t *testing.T) {
	const rules = `
rewrites: [{name: no-user, match: queue, drop_labels: [user]}]
limits: [{name: cap, match: requests, by: [team], max_series: 6}, {name: parts, match: latency, max_series: 1000000}]`
	for name, flood := range map[string]string{
		"series":     `flood{n="%d"}`,
		"names":      `flood_%d`,
		"teams":      `flood{namespace="%d"}`,
		"budgets":    `requests{team="%d"}`,
		"histograms": `latency_bucket{n="%d",le="1"}`,
		"rewritten":  `queue{n="%d",user="1"}`,
		"merged":     `queue{user="%d"}`,
		"tenants":    "",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, alone, rules, func(o *Options) { o.Storage, o.TeamLabel = upstream.Discard, "namespace" })
			r.offer("first")
			budget := r.guards[0].Memory()
			heap, accounts := liveHeap(), budget.Used()
			for n := 0; flood != "" && n < 30_000; n += 2000 {
				r.offer(numbered(flood, n, n+1999)...)
			}
			for n := 0; flood == "" && n < 300; n++ {
				r.tenant = fmt.Sprint(n)
				r.offer("up")
			}
			r.wait(r.guards[0].tickLength())
			heap, accounts = liveHeap()-heap, budget.Used()-accounts
			t.Logf("the heap grew by %d KiB, and the accounts by %d", heap>>10, accounts>>10)
			const slack = 256 << 10
			if heap > accounts*3/2+slack || accounts > heap*2+slack {
				t.Error("they are too far apart")
			}
		})
	}
}

func TestAReportDuringAFloodOfNamesCopiesLittle(t *testing.T) {
	r := newRig(t, alone, "", func(o *Options) { o.MemoryLimit, o.Storage = 32<<20, upstream.Discard })
	r.offer(slices.Concat(users(1, 50), []string{"up"})...)
	for n := 0; n < 40_000; n += 2000 {
		r.offer(numbered("flood_%d", n, n+1999)...)
	}
	g := r.guards[0]
	if listed := len(g.tenants.get("").admission.Metrics()); listed > 2048 {
		t.Errorf("admission lists %d metrics", listed)
	}
	for search, want := range map[string]int{"": 50, "up": 1} {
		if got := g.Report(report.Query{Limit: 1, Search: search}).Metrics; len(got) != 1 || got[0].ForwardedSeries != want {
			t.Errorf("a search for %q finds %+v, want %d series", search, got, want)
		}
	}
}

func TestThousandsOfTenantsFitInTheDefaultLimit(t *testing.T) {
	r := newRig(t, alone, limitOf(1), func(o *Options) { o.MemoryLimit = 2 << 30 })
	for n := range 3000 {
		r.tenant = fmt.Sprint(n, ":")
		r.offer("a")
	}
	if got := len(r.guards[0].Tenants()); got != 3000 {
		t.Errorf("%d tenants are tracked", got)
	}
}

func TestAtTheMemoryLimitBudgetsGoOnAdmitting(t *testing.T) {
	floods := map[string]string{
		"series":  `flood{n="%d"}`,
		"names":   `flood_%d`,
		"budgets": `requests{team="%d"}`,
		"sources": `queue{n="%d",user="1"}`,
	}
	rules := `
rewrites: [{name: no-user, match: queue, drop_labels: [user]}]
limits: [{name: cap, match: requests, by: [team], max_series: 6}]`
	for name, flood := range floods {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, alone, rules, smallMemory)
			established := slices.Concat(users(1, 3), []string{"other"})
			r.scrape(established)
			for first := 0; first < 80_000; first += 2000 {
				r.offer(numbered(flood, first, first+1999)...)
			}
			stats := r.guards[0].Stats()
			r.wantWithinTheLimit()
			if !stats.MemoryFull {
				t.Error("the memory is not reported as full")
			}
			r.wantSeries(r.scrape(established, users(4, 9)), established, users(4, 6))
			r.wantSeries(r.scrape([]string{"unmatched"}), []string{"unmatched"})
			if r.report().Exact {
				t.Error("the report claims to be exact")
			}

			r.tenant = "next:"
			if got := r.scrape(users(1, 9)); len(got) != 6 || !r.report().Exact {
				t.Errorf("another tenant got %d series through, and exact is %v", len(got), r.report().Exact)
			}
		})
	}
}

func TestAFloodInOneMetricLeavesRoomUnderOtherRules(t *testing.T) {
	const rules = `
rewrites: [{name: region, match: '{__name__=~"relabelled.*"}', relabel_configs: [{target_label: region, replacement: eu}]}]
limits: [{name: cap, match: requests, by: [team], max_series: 6}]`
	for _, flood := range []string{`flood{n="%d"}`, `flood_%d`, `relabelled_flood{n="%d"}`} {
		r := newRig(t, alone, rules, func(o *Options) { o.MemoryLimit = 4 << 20 })
		for first := 0; !r.guards[0].Stats().MemoryFull; first += 2000 {
			r.offer(numbered(flood, first, first+1999)...)
		}
		r.offer(numbered(flood, 1e6, 1e6+9999)...)
		t.Log("after a flood of", flood)
		r.scrape(users(1, 9), numbered(`relabelled{pod="%d"}`, 1, 50))
		sent := r.timestamp()
		r.keep(10*time.Minute, numbered(`relabelled{pod="%d"}`, 1, 50)) // a guard with no state holds the first scrapes
		r.wantSeries(r.storage.at(sent), users(1, 6), numbered(`relabelled{pod="%d",region="eu"}`, 1, 50))
	}
}

func TestAFloodOfTenantsGetsPastNoLimit(t *testing.T) {
	for rules, want := range map[string]int{
		"": http.StatusNoContent,
		"limits: [{name: cap, max_series: 1, dry_run: true}]": http.StatusNoContent,
		limitOf(1): http.StatusServiceUnavailable,
	} {
		r := newRig(t, alone, rules, smallMemory)
		for n := range 300 {
			r.tenant = fmt.Sprint(n)
			r.write(point{"a", 1})
		}
		if got := r.write(point{"a", 1}); got.Status != want || r.report().Exact {
			t.Errorf("with the rules %q, a tenant without room got %d, want %d and an inexact report", rules, got.Status, want)
		}
	}
}

func TestNewRulesForFlowingSeriesStayWithinTheMemoryLimit(t *testing.T) {
	for _, rules := range []string{
		`limits: [{name: c, by: [user], max_series: 5, dry_run: true}]`,
		`limits: [{name: c, labels: [user], max_values: 1000000}]`,
		`limits: [{name: c, labels: [user], max_values: 1, overflow: fold}]`,
	} {
		r := newRig(t, alone, "", smallMemory)
		flowing := slices.Collect(slices.Chunk(users(1, 20_000), 2000))
		r.scrape(flowing...)
		r.reload(rules)
		r.wantSeries(r.scrape(flowing...), flowing...)
		r.offer(numbered(`requests{id="%[1]d",user="new-%[1]d"}`, 1, 20_000)...)
		r.wantWithinTheLimit()
	}
}

func TestAnUntrackedSeriesSharesItsLabelsWithNoOther(t *testing.T) {
	r := newRig(t, alone, dropUser, smallMemory)
	r.offer(numbered(`flood{n="%d"}`, 1, 60_000)...)
	if got := r.lastValue("queue", point{"queue", 3}, point{`queue{user="1"}`, 6}); got != 9 {
		t.Errorf("the merged gauge is %v, want 9", got)
	}
}
