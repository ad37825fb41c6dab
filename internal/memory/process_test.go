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
		if got := gcPercentFor(c.live<<20, c.pointers<<20, c.gained<<20); got != c.percent {
			t.Errorf("%s: got %d%%, want %d%%", c.name, got, c.percent)
		}
	}
}
