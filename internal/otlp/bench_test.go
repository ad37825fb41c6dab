package otlp

import (
	"bytes"
	"flag"
	"testing"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
)

var corpus = flag.String("corpus", "", "a folder of scrape bodies for the benchmark (default: generated ones)")

// BenchmarkFleet decompresses and translates one sender's share of a cluster.
func BenchmarkFleet(b *testing.B) {
	jobs := fleet.Generated()
	if *corpus != "" {
		jobs = must(fleet.Load(*corpus))
	}
	var bodies [][]byte
	samples := 0
	for r := range load.Live(fleet.New(jobs, 90_000), load.Shape{OTLP: true}, time.Now(), time.Second)(0, 0) {
		bodies, samples = append(bodies, bytes.Clone(r.Body)), samples+r.Samples
	}
	translator, plain := NewTranslator(DefaultConfig()), make([]byte, 2<<20)
	sink := Sink{Buffer: make([]byte, 1<<20), MaxBytes: 1 << 30, Flush: func(Write) error { return nil }}
	for b.Loop() {
		for _, body := range bodies {
			must(translator.Translate(must(Gzip.Decompress(plain, body)), sink))
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*samples), "ns/sample")
}
