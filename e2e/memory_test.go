package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/prometheus/prompb"
	"golang.org/x/sync/errgroup"

	"github.com/cardguard/cardguard/e2e/harness"
)

// The floods keep both cores busy, so this test doesn't run beside the others.
func TestMemoryLimitHoldsUnderFloods(t *testing.T) {
	const limit, established = 128 << 20, 1000
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{
		// No real storage would survive the floods, so only marked requests reach it.
		Upstream: harness.StartGate(t, storage.URL, "X-Keep", "1", http.StatusNoContent),
		Window:   5 * time.Minute,
		Flags:    []string{"--memory.limit=128MiB"},
		Rules: `
rewrites:
  - {name: merged, match: merged, drop_labels: [id]}
limits:
  - {name: established, match: established, max_series: 2000}
  - {name: limited, match: limited, max_series: 100}
  - {name: budgets, match: budgets, by: [id], max_series: 10}
`})
	var clock scrapeClock
	users := established
	expectFlowing := func(when string) {
		t.Helper()
		at := clock.next()
		harness.Write(t, guard.WriteURL, http.Header{"X-Keep": {"1"}}, perUser(at, 1, "established", 0, users)...)
		expect(t, equal("series that passed "+when, len(storage.Read("established").Between(at, at)), users))
		resident := guard.ResidentBytes()
		t.Logf("%d MiB resident %s", resident>>20, when)
		if resident >= limit {
			t.Fatalf("%d MiB were resident %s, over the limit of %d MiB", resident>>20, when, limit>>20)
		}
		if guard.OwnMetric("cardguard_memory_full") == 1 && resident < limit/5*4 {
			t.Errorf("the memory was full %s, with only %d MiB resident", when, resident>>20)
		}
		users += 10 // a budget with room goes on admitting
	}
	expectFlowing("at the start")

	huge := strings.Repeat("x", 60_000)
	for _, f := range []flood{
		{name: "refused series", requests: 250, size: 2000, labels: func(id string) []string { return []string{"limited", "id", id} }},
		{name: "huge values", requests: 200, size: 20, labels: func(id string) []string { return []string{"huge_" + id[len(id)-2:], "id", id + huge} }},
		{name: "label names", requests: 100, size: 2000, labels: func(id string) []string { return []string{"names", "l" + id, "1"} }},
		{name: "metric names", requests: 150, size: 2000, labels: func(id string) []string { return []string{"metric_" + id, "id", id} }},
		{name: "merge sources", requests: 150, size: 2000, labels: func(id string) []string { return []string{"merged", "id", id} }},
		{name: "budgets", requests: 150, size: 2000, labels: func(id string) []string { return []string{"budgets", "id", id} }},
		{name: "series", requests: 1500, size: 2000, labels: func(id string) []string { return []string{"unlimited", "id", id} }},
		{name: "tenants", requests: 5000, size: 5, tenants: true, labels: func(id string) []string { return []string{"unlimited", "id", id} }},
	} {
		harness.Check(t, f.send(guard.WriteURL))
		expectFlowing("after a flood of " + f.name)
	}
	harness.Eventually(t, "the report admits that it is not exact", func() error {
		return equal("exact", guard.TenantReport("").Exact, false)
	})

	sendBombs(t, guard.WriteURL)
	expectFlowing("after decompression bombs")
	stallConnections(t, guard.WriteAddress)
	expectFlowing("beside stalled connections")
}

// flood is requests in which every series is new.
type flood struct {
	name           string
	requests, size int
	// tenants gives each request a tenant of its own.
	tenants bool
	// labels returns the metric name, then label names and values.
	labels func(id string) []string
}

func (f flood) send(writeURL string) error {
	var senders errgroup.Group
	senders.SetLimit(4)
	for request := range f.requests {
		senders.Go(func() error {
			now := time.Now()
			series := make([]prompb.TimeSeries, f.size)
			for i := range series {
				labels := f.labels(strconv.Itoa(1e8 + request*f.size + i))
				series[i] = harness.Point(now, 1, labels[0], labels[1:]...)
			}
			var header http.Header
			if f.tenants {
				header = harness.TenantHeader("tenant-" + strconv.Itoa(request))
			}
			answer, err := harness.TryWrite(writeURL, header, series...)
			// A tenant for which there is no room may be told to try again.
			if err == nil && answer.Status/100 != 2 && (!f.tenants || answer.Status != http.StatusServiceUnavailable) {
				err = fmt.Errorf("a flood of %s got status %d: %s", f.name, answer.Status, answer.Body)
			}
			return err
		})
	}
	return senders.Wait()
}

// sendBombs sends small bodies that unpack to more than the memory limit.
func sendBombs(t *testing.T, writeURL string) {
	t.Helper()
	// As a write request, this is a hundred million series with nothing in them.
	emptySeries := bytes.Repeat([]byte{0x0a, 0x00}, 100<<20)
	var streamed bytes.Buffer // a stream doesn't say beforehand how long it is
	encoder, err := zstd.NewWriter(&streamed)
	harness.Check(t, err)
	_, err = encoder.Write(emptySeries)
	harness.Check(t, err)
	harness.Check(t, encoder.Close())

	var senders sync.WaitGroup
	for _, bomb := range []struct {
		name, encoding string
		body           []byte
	}{
		{"a false length", "snappy", append(binary.AppendUvarint(nil, 1<<31), 0, 0)},
		{"many empty series", "snappy", snappy.Encode(nil, emptySeries[:16<<20])},
		{"a zstd frame", "zstd", encoder.EncodeAll(emptySeries, nil)},
		{"a zstd stream", "zstd", streamed.Bytes()},
	} {
		for range 8 {
			senders.Go(func() {
				answer, err := harness.Do(http.MethodPost, writeURL, http.Header{"Content-Encoding": {bomb.encoding}}, bomb.body)
				if err != nil || answer.Status != http.StatusBadRequest && answer.Status != http.StatusServiceUnavailable {
					t.Errorf("%s got status %d, %q and error %v, want a refusal", bomb.name, answer.Status, answer.Body, err)
				}
			})
		}
	}
	senders.Wait()
}

// stallConnections opens connections that stop before, in or after their headers, until the test ends.
func stallConnections(t *testing.T, address string) {
	t.Helper()
	const headers = "POST /api/v1/write HTTP/1.1\r\nHost: guard\r\nContent-Length: 2000000\r\n\r\n"
	beginnings := []string{"", headers[:40], headers, headers + strings.Repeat("x", 1_500_000)}
	var senders sync.WaitGroup
	for i := range 600 {
		conn, err := net.Dial("tcp", address)
		harness.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		harness.Check(t, conn.SetWriteDeadline(time.Now().Add(3*time.Second)))
		// The guard is free to stop reading, or to hang up.
		senders.Go(func() { _, _ = io.WriteString(conn, beginnings[i%len(beginnings)]) })
	}
	senders.Wait()
}
