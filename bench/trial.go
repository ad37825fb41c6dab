package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/bench/proc"
)

// unpacedScrapes are enough to measure a program that does the same at every scrape.
const unpacedScrapes = 4

// A trial plays one workload through one proxy.
type trial struct {
	// name is the same for the same trial, whichever row asks for it.
	name string
	*workload
	proxy proxy
	want  delivery
	watch watcher
	// delay is how long the sink takes to answer.
	delay time.Duration
}

// A delivery is the samples that the sink must get in each scrape, on average.
type delivery struct {
	mark        []byte
	least, most load.Delivered
}

func exactly(samples int) delivery {
	return delivery{least: load.Delivered{Plain: samples}, most: load.Delivered{Plain: samples}}
}

func (d delivery) check(got load.Delivered, scrapes int) error {
	if got.Plain < d.least.Plain*scrapes || got.Plain > d.most.Plain*scrapes ||
		got.Marked < d.least.Marked*scrapes || got.Marked > d.most.Marked*scrapes {
		return fmt.Errorf("the sink got %+v in %d scrapes, and should get from %+v to %+v in each (the mark is %q)", got, scrapes, d.least, d.most, d.mark)
	}
	return nil
}

// A watcher is called as the measured scrapes begin, and what it returns after they end.
type watcher func(ctx context.Context, s *session) (finish func(*result) error, err error)

// A result is what the measured scrapes of a trial cost. It is zero for a trial that was left out.
type result struct {
	title       string
	nsPerSample float64
	peakBytes   int64
	p99         time.Duration
	samples     int
	elapsed     time.Duration
	// note holds figures that only one row has.
	note string
}

// errBehind means that the measured scrapes didn't span exactly one change of slice.
var errBehind = errors.New("cardguard fell behind the pace")

// measure runs the trials in turn, -runs times over, and returns their medians.
func (b *bench) measure(ctx context.Context, trials ...trial) ([]result, error) {
	runs := map[string][]result{}
	for range b.runs {
		for _, t := range trials {
			if _, done := b.results[t.name]; done || b.only != "" && t.proxy.program != b.only {
				continue
			}
			r, err := b.try(ctx, t)
			for retries := 4; errors.Is(err, errBehind) && retries > 0; retries-- {
				t.slice, t.tape = 2*t.slice, nil
				log.Printf("%s: %v; trying again with a slice of %s", t.name, errBehind, t.slice)
				r, err = b.try(ctx, t)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
			log.Printf("%s: %.0f ns a sample, %d MiB, p99 %s, %d samples in %.1f s %s",
				t.name, r.nsPerSample, r.peakBytes>>20, milliseconds(r.p99), r.samples, r.elapsed.Seconds(), r.note)
			runs[t.name] = append(runs[t.name], r)
		}
	}
	results := make([]result, len(trials))
	for i, t := range trials {
		if own := runs[t.name]; own != nil {
			r := median(own, func(r result) float64 { return r.nsPerSample })
			r.peakBytes = median(own, func(r result) int64 { return r.peakBytes }).peakBytes
			r.p99 = median(own, func(r result) time.Duration { return r.p99 }).p99
			b.results[t.name] = r
		}
		results[i] = b.results[t.name]
	}
	return results, nil
}

func median[T any, K cmp.Ordered](items []T, key func(T) K) T {
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
	return items[len(items)/2]
}

func (b *bench) try(ctx context.Context, t trial) (r result, err error) {
	if ctx.Err() != nil {
		return r, ctx.Err()
	}
	b.record(t.workload)
	sink := &load.Sink{Mark: t.want.mark, Delay: t.delay}
	server := httptest.NewServer(sink)
	defer server.Close()
	s, err := b.start(ctx, t.proxy, t.workload, server.URL+"/api/v1/write")
	if err != nil {
		return r, err
	}
	defer s.stop()

	if err := proc.Confine(b.cores[:len(b.cores)-1]...); err != nil {
		return r, err
	}
	defer func() { err = cmp.Or(err, proc.Confine(b.cores...)) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	transport := &http.Transport{MaxIdleConnsPerHost: load.Senders, ResponseHeaderTimeout: time.Minute}
	defer transport.CloseIdleConnections()
	p := &player{trial: t, session: s, sink: sink, transport: transport}

	watchers := []watcher{t.watch}
	if b.profile != "" && t.proxy.program == cardguard {
		watchers = append(watchers, b.profiler(t))
	}
	if err = p.warm(ctx); err == nil {
		r, err = p.measure(ctx, watchers)
	}
	return r, s.Explain(err)
}
