package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/bench/proc"
	"github.com/cardguard/cardguard/internal/guard"
	"github.com/cardguard/cardguard/internal/ingest"
	"github.com/cardguard/cardguard/internal/server"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
)

// twoCores calls the write handler in this process, with no network and no sink,
// so that the load takes no share of the cores. Its times are by the wall clock.
func twoCores(ctx context.Context, b *bench) error {
	w := b.workload(usualRequests)
	b.record(w)
	var runs [2][]result
	for range b.runs {
		for i := range runs {
			r, err := b.inProcess(ctx, w, b.cores[:i+1])
			if err != nil {
				return err
			}
			log.Printf("in process, cores: %d: %.0f ns a sample", i+1, r.nsPerSample)
			runs[i] = append(runs[i], r)
		}
	}
	cost := func(r result) float64 { return r.nsPerSample }
	one, two := median(runs[0], cost), median(runs[1], cost)
	one.title = "one core"
	b.add("Two cores: the handler in process, by the wall clock", two, one, faster(two, one, 1.8))
	return nil
}

func (b *bench) inProcess(ctx context.Context, w *workload, cores []int) (r result, err error) {
	dir, err := os.MkdirTemp(b.dir, "state-")
	if err != nil {
		return r, err
	}
	defer os.RemoveAll(dir)
	g, handler, err := openGuard(dir, w)
	if err != nil {
		return r, err
	}
	defer func() { err = cmp.Or(err, proc.Confine(b.cores...), g.Close(ctx)) }()
	if err := proc.Confine(cores...); err != nil {
		return r, err
	}

	var all load.Played
	var warmedUp uint64
	previous := 0
	for _, n := range append(w.warmUp(), w.measured()...) {
		// A running guard does this in the background, so it is not timed.
		g.Advance(time.Duration(n-previous) * w.interval())
		if previous = n; n == w.measured()[0] {
			all, r.elapsed, warmedUp = load.Played{}, 0, g.Stats().Samples.Forwarded
		}
		began := time.Now()
		played, err := load.Play(ctx, direct{handler}, "http://guard/api/v1/write", w.tape, n)
		if err != nil {
			return r, err
		}
		r.elapsed += time.Since(began)
		all.Add(played)
	}
	if forwarded := g.Stats().Samples.Forwarded - warmedUp; forwarded != uint64(all.Samples) {
		return r, fmt.Errorf("%d of %d samples were forwarded", forwarded, all.Samples)
	}
	r.samples, r.nsPerSample = all.Samples, float64(r.elapsed)/float64(all.Samples)
	return r, nil
}

func openGuard(dir string, w *workload) (*guard.Guard, http.Handler, error) {
	rules, err := policy.Parse(policy.File{Name: rulesFile, Content: []byte(roomyLimits(2 * w.fleet.Len()))})
	if err != nil {
		return nil, nil, err
	}
	defaults := server.DefaultConfig()
	g, err := guard.Open(guard.Options{
		Window: w.window(), MemoryLimit: defaults.MemoryLimit, StoragePath: dir, Storage: upstream.Discard, Rules: rules,
	})
	if err != nil {
		return nil, nil, err
	}
	return g, ingest.New(ingest.Options{
		Writer:        g,
		Decoder:       remotewrite.NewDecoder(remotewrite.Options{Hasher: g.Hasher(), ReplicaLabels: defaults.ReplicaLabels}),
		Memory:        defaults.MemoryLimit / 4,
		MaxBodyBytes:  int(defaults.MaxRequestSize),
		TenantHeaders: defaults.TenantHeaders,
		Logger:        slog.Default(),
	}), nil
}

// direct hands each request straight to a handler.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	d.ServeHTTP(answer, r)
	return answer.Result(), r.Context().Err()
}
