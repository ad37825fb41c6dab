package policy

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"unsafe"
	"weak"

	"github.com/cardguard/cardguard/series"
)

const mixedRules = `
rewrites:
  - {name: host, relabel_configs: [{source_labels: [instance], regex: '(.*):9100', target_label: host}]}
  - {name: lower, match: '{__name__=~"m.*"}', relabel_configs: [{action: lowercase, source_labels: [instance], target_label: low}]}
  - {name: try, drop_labels: [instance], dry_run: true}
limits:
  - {name: fold, labels: [host], max_values: 1, overflow: fold}
  - {name: even, match: '{__name__=~".*[02468]"}', by: [__name__], max_series: 1}`

func TestNothingBorrowedIsRemembered(t *testing.T) {
	p := mustParse(t, mixedRules).For("")
	buffer := []byte("m2a:9100")
	borrowed := unsafe.String(&buffer[0], len(buffer))
	var plan Plan
	p.Plan(series.FromStrings("__name__", borrowed[:2], "instance", borrowed[2:]), &plan)
	want := show(&plan)
	copy(buffer, "x1b:1234")
	expect(t, p, `x1`, `x1`, `m2{instance="a:9100"}`, want)
}

func TestAnIdlePlannerKeepsNoRequestAlive(t *testing.T) {
	p := mustParse(t, `rewrites: [{name: r, relabel_configs: [{action: labeldrop, regex: 'x.*'}]}]`).For("")
	buffer := make([]byte, 1024)
	request := weak.Make(&buffer[0])
	p.Plan(series.FromStrings("__name__", unsafe.String(&buffer[0], 8), "x", "1"), new(Plan))
	if runtime.GC(); request.Value() != nil {
		t.Error("the buffer is still reachable")
	}
	runtime.KeepAlive(p)
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	p := mustParse(t, mixedRules).For("")
	var all []series.Labels
	for i := range 1000 {
		all = append(all, series.FromStrings("__name__", fmt.Sprint("m", i), "instance", fmt.Sprint(i%100, ":9100")))
	}
	var plan Plan
	if n := testing.AllocsPerRun(5, func() {
		for _, ls := range all {
			p.Plan(ls, &plan)
			p.Fold(&plan, 0)
		}
	}); n > 0 {
		t.Errorf("%v allocations for %d series", n, len(all))
	}
}

func TestPlannersStayRightInAFloodOfNames(t *testing.T) {
	rules := mustParse(t, mixedRules)
	var group sync.WaitGroup
	for tenant := range 2 {
		group.Go(func() {
			p := rules.For(fmt.Sprint(tenant))
			var plan Plan
			for i := range 2 * memoSlots {
				p.Plan(series.FromStrings("__name__", fmt.Sprint("m", i), "instance", fmt.Sprint(i, ":9100")), &plan)
				if plan.Labels.Get("host") != fmt.Sprint(i) || len(plan.Budgets) != 2-i%2 {
					t.Errorf("series %d: %s", i, show(&plan))
					return
				}
			}
		})
	}
	group.Wait()
}
