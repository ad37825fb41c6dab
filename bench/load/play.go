package load

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Record encodes scrapes ahead of time, until they take maxBytes. The rest are
// still encoded as they are played.
func Record(live Source, scrapes []int, maxBytes int) Source {
	tape := map[int][Senders][]Request{}
	size := 0
	for _, n := range scrapes {
		if size >= maxBytes {
			break
		}
		var scrape [Senders][]Request
		var group errgroup.Group
		group.SetLimit(runtime.GOMAXPROCS(0))
		for sender := range Senders {
			group.Go(func() error {
				for r := range live(n, sender) {
					r.Body = bytes.Clone(r.Body)
					scrape[sender] = append(scrape[sender], r)
				}
				return nil
			})
		}
		_ = group.Wait() // nothing above fails
		tape[n] = scrape
		for _, r := range slices.Concat(scrape[:]...) {
			size += len(r.Body)
		}
	}
	return func(scrape, sender int) iter.Seq[Request] {
		if recorded, ok := tape[scrape]; ok {
			return slices.Values(recorded[sender])
		}
		return live(scrape, sender)
	}
}

// Played is the outcome of playing some scrapes.
type Played struct {
	Samples   int
	Latencies []time.Duration
}

// Add adds the outcome of more scrapes.
func (p *Played) Add(more Played) {
	p.Samples += more.Samples
	p.Latencies = append(p.Latencies, more.Latencies...)
}

// P99 returns the latency that 99 in 100 requests kept to.
func (p *Played) P99() time.Duration {
	slices.Sort(p.Latencies)
	return p.Latencies[len(p.Latencies)*99/100]
}

// Play sends one scrape as fast as it is answered. Any refusal is an error.
func Play(ctx context.Context, via http.RoundTripper, url string, source Source, scrape int) (Played, error) {
	var shares [Senders]Played
	group, ctx := errgroup.WithContext(ctx)
	for sender := range Senders {
		group.Go(func() error {
			share := &shares[sender]
			for r := range source(scrape, sender) {
				began := time.Now()
				if err := post(ctx, via, url, r); err != nil {
					return fmt.Errorf("scrape %d: %w", scrape, err)
				}
				share.Samples += r.Samples
				share.Latencies = append(share.Latencies, time.Since(began))
			}
			return nil
		})
	}
	err := group.Wait()
	var all Played
	for _, share := range shares {
		all.Add(share)
	}
	return all, err
}

func post(ctx context.Context, via http.RoundTripper, url string, r Request) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(r.Body))
	if err != nil {
		return err
	}
	req.Header = r.Header
	resp, err := via.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("a write got %d %q", resp.StatusCode, answer)
	}
	return err
}
