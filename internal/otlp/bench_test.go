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

// BenchmarkFleet takes one sender's share of a cluster, as sums.
func BenchmarkFleet(b *testing.B) {
	jobs := fleet.Generated()
	if *corpus != "" {
		jobs = must(fleet.Load(*corpus))
	}
	var zipped, plain [][]byte
	samples, buffer := 0, make([]byte, 2<<20)
	for r := range load.Live(fleet.New(jobs, 90_000), load.Shape{OTLP: true}, time.Now(), time.Second)(0, 0) {
		zipped, samples = append(zipped, bytes.Clone(r.Body)), samples+r.Samples
		plain = append(plain, bytes.Clone(must(Gzip.Decompress(buffer, r.Body))))
	}
	run := func(name string, bodies [][]byte, step func(body []byte)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				for _, body := range bodies {
					step(body)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*samples), "ns/sample")
		})
	}
	translator := NewTranslator(DefaultConfig())
	run("gunzip", zipped, func(body []byte) { must(Gzip.Decompress(buffer, body)) })
	run("translate", plain, func(body []byte) {
		must(translator.Translate(body, Sink{Buffer: buffer, MaxBytes: 1 << 30, Flush: func(Write) error { return nil }}))
	})
}
