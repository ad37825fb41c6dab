package plot

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cardguard/cardguard/internal/report"
)

func TestPlotScales(t *testing.T) {
	start := time.Date(2027, 1, 2, 10, 4, 0, 0, time.UTC)
	times := []time.Time{start, start.Add(10 * time.Minute), start.Add(40 * time.Minute)}
	p := New(report.History{Times: times}, report.Curve{Offered: []int{15000, 15000, 45000}, Forwarded: []int{0, 0, 0}})
	got := fmt.Sprint(p.Lines, p.Levels[len(p.Levels)-1], p.Times)
	const want = "[{0.0,70.0 25.0,70.0 100.0,10.0  0.0,100.0 100.0,100.0  100.0,100 0.0,100}] {0.00% 50k} [{27.50% 10:15} {65.00% 10:30}]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// The clock may stand still or jump either way, and the counts may be anything.
func TestPlotStaysInItsFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var times []time.Time
		var c report.Curve
		for range rapid.IntRange(0, 6).Draw(t, "points") {
			times = append(times, time.UnixMilli(rapid.Int64Range(0, 4e12).Draw(t, "time")))
			c.Offered = append(c.Offered, rapid.IntRange(0, 1e9).Draw(t, "offered"))
			c.Forwarded = append(c.Forwarded, rapid.IntRange(0, 1e9).Draw(t, "forwarded"))
		}
		p := New(report.History{Times: times}, c)
		if p == nil {
			return
		}
		if len(p.Times) > 4 || len(p.Levels) < 2 || len(p.Levels) > 6 {
			t.Fatalf("axes: %v, %v", p.Times, p.Levels)
		}
		for pair := range strings.FieldsSeq(p.Lines[0].Offered + p.Lines[0].Forwarded) {
			var x, y float64
			if _, err := fmt.Sscanf(pair, "%f,%f", &x, &y); err != nil || !(min(x, y) >= 0 && max(x, y) <= 100) {
				t.Fatalf("the point %s", pair)
			}
		}
	})
}

func TestNoLineCrossesAGap(t *testing.T) {
	var h report.History
	for _, minute := range []int64{0, 1, 9, 10} {
		h.Times = append(h.Times, time.Unix(60*minute, 0))
	}
	h.Gaps = []int{1}
	got := fmt.Sprint(Sparkline(h, report.Curve{Offered: []int{0, 0, 0, 0}, Forwarded: []int{0, 0, 0, 0}})[1].Offered)
	if want := "90.0,100.0 100.0,100.0 "; got != want {
		t.Errorf("after the gap comes %q, want %q", got, want)
	}
}
