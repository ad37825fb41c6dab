package inventory

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

func offer(v *Inventory, metric string, n int, padding string) {
	hasher := series.NewHasher(1)
	for i := range n {
		v.ObserveLabels(hasher, series.FromStrings(series.NameLabel, metric, "id", strconv.Itoa(i)+padding))
	}
}

// sizeOf returns a metric's series as its sample tells them.
func sizeOf(v *Inventory, metric string) (size, share float64) {
	for _, m := range v.Snapshot() {
		if m.Name == metric {
			for range m.Series() {
				size += 1 / m.Share
			}
			share = m.Share
		}
	}
	return size, share
}

func TestASampleFollowsAFloodAndRecovers(t *testing.T) {
	const budget = 1 << 20
	account := memory.NewBudget(1 << 30).NewAccount(memory.Cache)
	v := New(budget, account)
	expect := func(when, metric string, want float64, exact bool) {
		t.Helper()
		if size, share := sizeOf(v, metric); math.Abs(size-want) > 0.15*want || exact && (size != want || want > 0 && share != 1) || account.Used() > budget+2*reserveBytes {
			t.Errorf("%s: %s has %.0f series from a share of %.2f, want %.0f; %d bytes are used", when, metric, size, share, want, account.Used())
		}
	}
	offer(v, "steady", 2000, "")
	offer(v, "steady", 2000, "")
	expect("at first", "steady", 2000, true)

	before := v.Snapshot()
	offer(v, "flood", 100_000, "")
	expect("in the flood", "flood", 100_000, false)
	expect("in the flood", "steady", 2000, false)
	seen := 0
	for ls := range before[0].Series() {
		if ls.Metric() == "steady" {
			seen++
		}
	}
	if seen != 2000 {
		t.Errorf("an earlier snapshot now has %d series", seen)
	}

	for range window.SlicesPerWindow + 3 {
		v.NextSlice()
		expect("after the flood", "steady", 2000, false)
		offer(v, "steady", 2000, "")
	}
	expect("a window later", "flood", 0, true)
	expect("a window later", "steady", 2000, true)
}

func TestSeriesThatComeOftenInASliceAreHeldOnce(t *testing.T) {
	const budget = 256 << 10
	account := memory.NewBudget(1 << 30).NewAccount(memory.Cache)
	v := New(budget, account)
	for range 50 {
		offer(v, "steady", 1000, "")
	}
	if size, share := sizeOf(v, "steady"); size != 1000 || share != 1 || account.Used() > budget+2*reserveBytes {
		t.Errorf("%.0f series from a share of %.2f, in %d bytes", size, share, account.Used())
	}
}

func TestASampleOfUniqueValuesFillsItsBudget(t *testing.T) {
	const budget = 1 << 20
	v := New(budget, memory.NewBudget(1<<30).NewAccount(memory.Cache))
	for range 2 * window.SlicesPerWindow {
		offer(v, "ids", 20_000, strings.Repeat("x", 32))
		v.NextSlice()
	}
	if size, share := sizeOf(v, "ids"); math.Abs(size-20_000) > 1000 || share < 0.25 {
		t.Errorf("%.0f series from a share of %.2f", size, share)
	}
}

func TestLongValuesManyNamesAndScarceMemoryStayWithinBounds(t *testing.T) {
	account := memory.NewBudget(1 << 30).NewAccount(memory.Cache)
	v := New(1<<20, account)
	offer(v, "long", 3000, strings.Repeat("x", 10_000))
	for i := range 20_000 {
		offer(v, "name"+strconv.Itoa(i), 1, "")
	}
	if account.Used() > 1<<20+2*reserveBytes {
		t.Errorf("%d bytes are used", account.Used())
	}

	scarce := memory.NewBudget(1 << 20)
	v = New(1<<30, scarce.NewAccount(memory.Cache))
	offer(v, "flood", 50_000, "")
	if size, _ := sizeOf(v, "flood"); scarce.Used() > scarce.Limit() || size < 25_000 || size > 100_000 {
		t.Errorf("with scarce memory %d bytes are used, and the sample tells of %.0f series", scarce.Used(), size)
	}
}
