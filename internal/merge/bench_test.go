package merge_test

import (
	"context"
	"net/http"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// sink encodes what it is sent, and keeps nothing.
type sink struct{ upstream.Storage }

func (sink) Send(_ context.Context, p remotewrite.Payload, _ upstream.Sender) remotewrite.Answer {
	p.Encode(remotewrite.V1)
	return remotewrite.Answer{Status: http.StatusNoContent}
}

func BenchmarkMillionLoneSources(b *testing.B) { benchmark(b, 1_000_000, 1) }
func BenchmarkEightSourcesToOne(b *testing.B)  { benchmark(b, 432_000, 8) }

// benchmark plays one scrape an iteration, and counts only the time spent in the merger.
func benchmark(b *testing.B, sources, fanIn int) {
	const requestLength = 2000
	now, pool := epoch, memory.NewBudget(1<<30)
	heapBefore := heap()
	m := merge.New(merge.Options{
		Hasher: hasher, Window: window, Memory: pool.NewAccount(memory.Merging), Storage: sink{}, Types: merge.NewTypes(pool.NewAccount(memory.Merging)),
		Now: func() time.Time { return now },
	})
	batch := &merge.Batch{}
	for i := range requestLength {
		batch.Sources = append(batch.Sources, merge.Source{Entry: i, Edit: noUser, EditID: hasher.EditID(noUser), Rule: rule})
	}
	ls := series.FromStrings(series.NameLabel, "-", "cluster", "production", "id", "-", "job", "cadvisor", "namespace", "kube-system",
		"image", "registry.example/library/coredns:v1.11.3", "prometheus", "monitoring/k8s", "user", "-")
	var builder remotewrite.Builder
	var spent time.Duration
	play := func(round int) {
		for first := 0; first < sources; first += requestLength {
			builder.Reset()
			for n := first; n < first+requestLength; n++ {
				output := n % (sources / fanIn)
				ls[0].Value = []string{"container_cpu_usage_seconds_total", "container_memory_working_set_bytes"}[output%2]
				ls[2].Value = "/kubepods.slice/kubepods-burstable.slice/cri-containerd-0123456789abcdef0123456789abcdef-" + strconv.Itoa(output)
				ls[len(ls)-1].Value = strconv.Itoa(n / (sources / fanIn))
				builder.Add(ls, []series.Sample{{Timestamp: now.UnixMilli(), Value: float64(round)}}, nil, nil)
			}
			var err error
			if batch.Request, err = decoder.Decode(builder.Encode(remotewrite.V1).Snappy, remotewrite.Format{}); err != nil {
				b.Fatal(err)
			}
			start := time.Now()
			if err := m.Route(batch); err != nil {
				b.Fatal(err)
			}
			m.Commit(batch)
			select {
			case <-m.Due():
				m.Flush(b.Context())
			default:
			}
			spent += time.Since(start)
			batch.Request.Release()
		}
		now = now.Add(scrape)
		start := time.Now()
		m.Advance(uint64(now.Sub(epoch) / tick))
		m.Flush(b.Context())
		spent += time.Since(start)
	}
	round := 0
	for ; round < min(fanIn, 3); round++ {
		play(round)
	}
	spent = 0
	b.ReportAllocs()
	for b.Loop() {
		play(round)
		round++
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(spent)/float64(b.N*sources), "ns/sample")
	b.ReportMetric(float64(heap()-heapBefore)/float64(sources), "heap-B/source")
	b.ReportMetric(float64(pool.Used())/float64(sources), "charged-B/source")
	runtime.KeepAlive(m)
}

func heap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
