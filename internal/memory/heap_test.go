package memory

import "testing"

func TestTheHeapGrowsLittleUnlessCollectingIsCostly(t *testing.T) {
	for _, c := range []struct {
		name                   string
		live, pointers, gained int64 // in MiB
		percent                int
	}{
		{"at the start", 0, 0, 0, 100},
		{"a small heap", 40, 10, 0, 15},
		{"large tables", 400, 40, 0, 2},
		{"a first scrape", 20, 10, 8, 230},
		{"a large first scrape", 400, 40, 8, 2},
		{"many tenants", 300, 212, 0, 30},
		{"pointers that are garbage", 100, 900, 0, 34},
	} {
		h := heap{measurement: measurement{live: c.live << 20, pointers: c.pointers << 20}, gained: c.gained << 20}
		if got := h.gcPercent(); got != c.percent {
			t.Errorf("%s: got %d%%, want %d%%", c.name, got, c.percent)
		}
	}
}

func TestGarbageGetsRoomOnlyWhileCollectingItIsCostly(t *testing.T) {
	var h heap
	m := measurement{live: 60 << 20}
	for _, c := range []struct {
		share   float64
		percent int
	}{{0.02, 10}, {0.2, 40}, {0.06, 40}, {0.02, 10}} {
		for range 30 {
			m.collections, m.collecting, m.working = m.collections+1, m.collecting+c.share, m.working+1-c.share
			h.note(m)
		}
		if got := h.gcPercent(); got != c.percent {
			t.Errorf("with %v of the CPU: got %d%%, want %d%%", c.share, got, c.percent)
		}
	}
}
