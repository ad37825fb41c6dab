package guard

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
)

func smallMemory(o *Options) { o.MemoryLimit = 1400 << 10 }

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
			for first := 0; first < 40_000; first += 2000 {
				r.offer(numbered(flood, first, first+1999)...)
			}
			stats := r.guards[0].Stats()
			for _, share := range stats.Memory {
				if share.Used > share.Size {
					t.Errorf("%s has %d bytes of %d", share.Name, share.Used, share.Size)
				}
			}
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

func TestAFloodOfTenantsGetsPastNoLimit(t *testing.T) {
	for rules, want := range map[string]int{"": http.StatusNoContent, limitOf(1): http.StatusServiceUnavailable} {
		r := newRig(t, alone, rules, smallMemory)
		for n := range 100 {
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
		if share := r.guards[0].Stats().Memory[0]; share.Used > share.Size {
			t.Errorf("with %s the ledger has %d bytes of %d", rules, share.Used, share.Size)
		}
	}
}

func TestAnUntrackedSeriesSharesItsLabelsWithNoOther(t *testing.T) {
	r := newRig(t, alone, dropUser, smallMemory)
	r.offer(numbered(`flood{n="%d"}`, 1, 30_000)...)
	if got := r.lastValue("queue", point{"queue", 3}, point{`queue{user="1"}`, 6}); got != 9 {
		t.Errorf("the merged gauge is %v, want 9", got)
	}
}
