package cardinality_test

import (
	"fmt"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/series"
)

var hasher = series.NewHasher(1)

// hash stands for any hash function that mixes well.
func hash(text string) uint64 { return xxh3.HashString(text) }

func ExampleHyperLogLog() {
	var users cardinality.HyperLogLog
	for i := range 300_000 {
		users.Add(hash(strconv.Itoa(i % 100_000)))
	}
	fmt.Printf("about %.0f0,000\n", float64(users.Count())/10_000)
	// Output: about 100,000
}

func ExampleWindow() {
	var users cardinality.Window
	users.Add(hash("ada"))
	users.Advance(cardinality.TicksPerWindow)
	users.Add(hash("grace"))
	fmt.Println(users.Count())
	users.Advance(cardinality.TicksPerWindow + cardinality.TicksPerSlice)
	fmt.Println(users.Count())
	// Output:
	// 2
	// 1
}

func ExampleBloom() {
	seen := cardinality.NewBloom(1000, 0.01)
	seen.Add(hash("ada"))
	fmt.Println(seen.Has(hash("ada")), seen.Has(hash("grace")))
	// Output: true false
}

func ExampleTracker() {
	tracker := cardinality.NewTracker(cardinality.TrackerOptions{Hasher: hasher})
	for user := range 100 {
		ls := series.FromStrings("__name__", "logins_total", "user", strconv.Itoa(user), "ok", strconv.FormatBool(user%4 > 0))
		tracker.Observe([]cardinality.Observation{{ID: hasher.ID(ls), Labels: ls, Metric: ls.Metric()}})
	}
	count, labels := tracker.Labels("logins_total", 1)
	for _, l := range labels {
		fmt.Printf("%s: %d values, %d of %d series without it, top %v\n", l.Name, l.Values, l.SeriesWithout, count, l.TopValues)
	}
	// Output:
	// user: 100 values, 2 of 100 series without it, top [{0 1}]
	// ok: 2 values, 100 of 100 series without it, top [{true 75}]
}
