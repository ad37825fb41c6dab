package admission

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// senders are the ways in which a scrape is spread over requests.
var senders = map[string]func(names []string) [][]string{
	"one request":     func(names []string) [][]string { return [][]string{names} },
	"in order by 500": func(names []string) [][]string { return slices.Collect(slices.Chunk(names, 500)) },
	"in order by 100": func(names []string) [][]string { return slices.Collect(slices.Chunk(names, 100)) },
	"2 in turn":       func(names []string) [][]string { return spread(names, 2, func(i int) int { return i }) },
	"4 in turn":       func(names []string) [][]string { return spread(names, 4, func(i int) int { return i }) },
	"3 by hash":       func(names []string) [][]string { return spread(names, 3, byHash()) },
	"8 by hash":       func(names []string) [][]string { return spread(names, 8, byHash()) },
	"30 by hash":      func(names []string) [][]string { return spread(names, 30, byHash()) },
}

func byHash() func(int) int {
	random := rand.New(rand.NewPCG(1, 2))
	return func(int) int { return random.IntN(1 << 20) }
}

func spread(names []string, shards int, shardOf func(i int) int) [][]string {
	requests := make([][]string, shards)
	for i, name := range names {
		shard := shardOf(i) % shards
		requests[shard] = append(requests[shard], name)
	}
	return requests
}

func eachSender(t *testing.T, rules string, test func(r *rig, send func([]string) [][]string)) {
	for name, send := range senders {
		t.Run(name, func(t *testing.T) { eachRig(t, rules, func(r *rig) { test(r, send) }) })
	}
}

func TestAFirstScrapeThatFitsIsStoredWhole(t *testing.T) {
	for _, counts := range []string{`threads_count{n="%d"}`, `threads_%d_count`} {
		all := slices.Concat(partsOf("latency", 1, 200, 12), numbered(counts, 1, 1000), numbered(`depth{n="%d"}`, 1, 1000))
		eachSender(t, limitOf(10_000), func(r *rig, send func([]string) [][]string) { r.wantCount(r.scrape(send(all)...), 4400) })
	}
}

func TestLargeHistogramsStayWithinTheirBudget(t *testing.T) {
	eachSender(t, limitOf(1000), func(r *rig, send func([]string) [][]string) {
		for scrape := range 4 {
			got := len(r.scrape(send(partsOf("latency", 1, 10, 202))...))
			if got > 1000 || got%202 != 0 || scrape == 3 && got != 808 {
				r.Fatalf("scrape %d stores %d series", scrape, got)
			}
		}
	})
}

func TestAHistogramThatShowsItsSizeNeedsNoMoreRoom(t *testing.T) {
	r := newRig(t, 1, limitOf(12+2))
	all := slices.Concat(partsOf("latency", 1, 1, 12), []string{"timer_sum", "timer_count"})
	r.want(r.scrape(all), all)
}

func TestAnExplosionOfHistogramsSplitsNone(t *testing.T) {
	eachSender(t, "limits: [{name: cap, by: [__name__], max_series: 100}]", func(r *rig, send func([]string) [][]string) {
		for scrape := range 6 {
			all := slices.Concat(partsOf("a", 1, 30*(scrape+1), 7), partsOf("b", 1, 30*(scrape+1), 9))
			parts := map[string]int{}
			got := r.scrape(send(all)...)
			for _, name := range got {
				parts[fmt.Sprint(name[:1], labelsOf(name).Get("id"))]++
			}
			for family, n := range parts {
				if n != map[byte]int{'a': 7, 'b': 9}[family[0]] {
					r.Fatalf("scrape %d stores %d parts of %s", scrape, n, family)
				}
			}
			if scrape == 5 {
				r.wantCount(got, 98+99)
			}
		}
	})
}
