package findings

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
)

// Only the largest metrics have a history. Without one, a leak is found only if it is fast.
const (
	maxCurves      = 10_000
	maxSavedCurves = 500
)

type point struct {
	Tick   uint64 `json:"t"`
	Series int    `json:"n"`
}

// curve is a count at the start of each slice in which it changed, oldest first.
type curve []point

func (c curve) with(tick uint64, series int) curve {
	for len(c) > 1 && c[1].Tick+cardinality.MaxAge <= tick {
		c = c[1:]
	}
	if len(c) > 0 && math.Abs(ratio(series, c.latest())-1) < 0.003 {
		return c
	}
	return append(c, point{tick, series})
}

// without returns the curve less some series that were there all along.
func (c curve) without(series int) (rest curve) {
	for _, p := range c {
		rest = append(rest, point{p.Tick, max(p.Series-series, 0)})
	}
	return rest
}

func (c curve) latest() int { return c[len(c)-1].Series }

// span returns how many ticks back the curve goes.
func (c curve) span(tick uint64) int {
	if len(c) == 0 {
		return 0
	}
	return ticksSince(c[0].Tick, tick)
}

// at returns the count of some ticks ago.
func (c curve) at(tick uint64, age int) (series int, known bool) {
	for _, p := range slices.Backward(c) {
		if p.Tick+uint64(age) <= tick {
			return p.Series, true
		}
	}
	return 0, false
}

func ticksSince(then, now uint64) int { return int(min(now-min(then, now), math.MaxInt32)) }

// history holds the curves of metrics, by name.
type history map[string]curve

// with returns the history of the largest of the given metrics. It may change h and metrics.
func (h history) with(tick uint64, metrics []cardinality.Name) history {
	if len(metrics) > maxCurves {
		slices.SortFunc(metrics, func(a, b cardinality.Name) int { return cmp.Or(b.Series-a.Series, cmp.Compare(a.Name, b.Name)) })
		metrics = metrics[:maxCurves]
	}
	if h == nil {
		h = make(history, len(metrics))
	}
	for _, m := range metrics {
		old := h[m.Name]
		if next := old.with(tick, m.Series); len(next) != len(old) || next[0] != old[0] {
			h[m.Name] = next
		}
	}
	if len(h) == len(metrics) {
		return h
	}
	remaining := make(history, len(metrics))
	for _, m := range metrics {
		remaining[m.Name] = h[m.Name]
	}
	return remaining
}

// worthSaving returns the curves that have risen most. A flat one is soon learned again.
func (h history) worthSaving() history {
	rise := func(name string) int { return h[name].latest() - h[name][0].Series }
	names := slices.DeleteFunc(slices.Collect(maps.Keys(h)), func(name string) bool { return rise(name)*20 <= h[name].latest() })
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(rise(b)-rise(a), cmp.Compare(a, b)) })
	saved := history{}
	for _, name := range names[:min(len(names), maxSavedCurves)] {
		saved[name] = h[name]
	}
	return saved
}
