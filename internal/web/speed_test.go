package web

import (
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// BenchmarkAnswers reads from a real guard that has 100,000 series.
func BenchmarkAnswers(b *testing.B) {
	for _, shape := range []struct{ tenants, metrics, rules int }{{1, 5000, 500}, {1000, 50, 2}, {1000, 50, 500}} {
		b.Run(fmt.Sprintf("tenants=%d/rules=%d", shape.tenants, shape.rules), func(b *testing.B) {
			h := New(Options{Source: filledGuard(b, shape.tenants, shape.metrics, shape.rules)})
			for name, target := range map[string]string{"metrics": "/metrics", "overview": "/", "rules": "/rules", "report": "/api/v1/report"} {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						if r := get(h, target); r.status != http.StatusOK {
							b.Fatal(r.body)
						}
					}
				})
			}
		})
	}
}

func filledGuard(b *testing.B, tenants, metrics, rules int) *guard.Guard {
	var file strings.Builder
	file.WriteString("limits:\n  - {name: all, by: [__name__], max_series: 1000}\n")
	for i := 1; i < rules; i++ {
		fmt.Fprintf(&file, "  - {name: rule%d, match: metric%d, max_series: 1000}\n", i, i)
	}
	parsed, err := policy.Parse(policy.File{Name: "rules.yaml", Content: []byte(file.String())})
	if err != nil {
		b.Fatal(err)
	}
	g, err := guard.Open(guard.Options{Window: 20 * time.Minute, MemoryLimit: 2 << 30, Storage: upstream.Discard, Rules: parsed, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		b.Fatal(err)
	}

	var batch remotewrite.Builder
	for i := range 100_000 / tenants {
		batch.Add(series.FromStrings("__name__", "metric"+strconv.Itoa(i%metrics), "pod", strconv.Itoa(i/metrics)), []series.Sample{{Timestamp: 1}}, nil, nil)
	}
	decoder := remotewrite.NewDecoder(remotewrite.Options{Hasher: g.Hasher(), MaxDecodedBytes: 64 << 20})
	for i := range tenants {
		request, err := decoder.Decode(batch.Encode(remotewrite.V1).Snappy, remotewrite.Format{Version: remotewrite.V1, Encoding: remotewrite.Snappy})
		if err != nil {
			b.Fatal(err)
		}
		if answer := g.Write(b.Context(), request, upstream.Sender{Tenant: strconv.Itoa(i)}); !answer.OK() {
			b.Fatal(string(answer.Body))
		}
		request.Release()
	}
	g.Advance(time.Minute)
	return g
}
