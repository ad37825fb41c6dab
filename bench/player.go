package main

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/cardguard/cardguard/bench/load"
)

// A player keeps the timetable of one trial.
//
// A tenant's slices are counted from its first write, which is somewhere in the
// first scrape. So the measured scrapes begin a little after that scrape's place
// in a slice, and take a slice: they cross one boundary of every tenant. They may
// run late, as long as they stay a tick clear of the next.
type player struct {
	trial
	session   *session
	sink      *load.Sink
	transport http.RoundTripper
	began     time.Time
}

func (p *player) warm(ctx context.Context) error {
	p.began = time.Now()
	var firstEnded time.Time
	for _, n := range p.warmUp() {
		if n >= firstScrapes {
			p.waitUntil(ctx, firstEnded, n)
		}
		if _, err := p.play(ctx, n, n/scrapesPerSlice); err != nil {
			return err
		}
		if n == 0 {
			firstEnded = time.Now()
		}
	}
	p.waitUntil(ctx, firstEnded, p.measured()[0])
	// Under a rule that removes labels, a guard with no state sends its first scrapes late.
	owed := p.want.least.Plain * len(p.warmUp())
	for until := time.Now().Add(p.slice / 3); p.proxy.paced() && p.want.least == p.want.most && time.Now().Before(until); sleep(ctx, 20*time.Millisecond) {
		if got, _ := p.sink.Delivered(); got.Plain >= owed {
			break
		}
	}
	return nil
}

func (p *player) measure(ctx context.Context, watchers []watcher) (result, error) {
	scrapes := p.measured()
	if p.proxy.program != cardguard {
		scrapes = scrapes[:min(len(scrapes), unpacedScrapes)]
	}
	before, err := p.settle(ctx, len(p.warmUp()))
	if err != nil {
		return result{}, err
	}
	var finishers []func(*result) error
	for _, watch := range watchers {
		if watch != nil {
			finish, err := watch(ctx, p.session)
			if err != nil {
				return result{}, err
			}
			finishers = append(finishers, finish)
		}
	}
	if p.isPast(p.warmSlices) {
		return result{}, errBehind
	}

	var all load.Played
	start := time.Now()
	for i, n := range scrapes {
		played, err := p.play(ctx, n, p.warmSlices+1)
		if err != nil {
			return result{}, err
		}
		all.Add(played)
		p.waitUntil(ctx, start, i+1)
	}
	elapsed := time.Since(start)
	after, err := p.settle(ctx, len(p.warmUp())+len(scrapes))
	if err != nil {
		return result{}, err
	}

	r := result{
		title:       p.proxy.title,
		nsPerSample: float64(after.cpu-before.cpu) / float64(all.Samples),
		p99:         all.P99(),
		samples:     all.Samples,
		elapsed:     elapsed,
	}
	r.peakBytes, err = p.session.PeakBytes()
	for _, finish := range finishers {
		err = cmp.Or(err, finish(&r))
	}
	got := load.Delivered{Plain: after.Plain - before.Plain, Marked: after.Marked - before.Marked}
	return r, cmp.Or(err, p.want.check(got, len(scrapes)))
}

// play sends a scrape, which must end within the given slice.
func (p *player) play(ctx context.Context, scrape, slice int) (load.Played, error) {
	played, err := load.Play(ctx, p.transport, p.session.writeURL, p.tape, scrape)
	if err == nil && p.isPast(slice) {
		err = errBehind
	}
	return played, err
}

// isPast reports whether a slice is over, or in its last tick.
func (p *player) isPast(slice int) bool {
	return p.proxy.paced() && time.Since(p.began) > time.Duration(slice+1)*p.slice-p.slice/10
}

func (p *player) waitUntil(ctx context.Context, from time.Time, intervals int) {
	if p.proxy.paced() {
		sleep(ctx, time.Until(from.Add(time.Duration(intervals)*p.interval())))
	}
}

type reading struct {
	load.Delivered
	cpu time.Duration
}

// settle reads the totals once nothing of so many scrapes is under way. vmagent answers
// before it forwards, and can hold a last block for two seconds. Its aggregates, which are
// marked, never stop.
func (p *player) settle(ctx context.Context, scrapes int) (reading, error) {
	const quiet = 2500 * time.Millisecond
	delivered, err := p.sink.Delivered()
	for changed := time.Now(); p.proxy.program == vmagent && time.Since(changed) < quiet && ctx.Err() == nil; {
		if p.want.least == p.want.most && delivered.Plain == scrapes*p.want.least.Plain {
			break
		}
		sleep(ctx, 50*time.Millisecond)
		last := delivered
		if delivered, err = p.sink.Delivered(); delivered.Plain != last.Plain {
			changed = time.Now()
		}
	}
	cpu, cpuErr := p.session.CPU()
	return reading{delivered, cpu}, cmp.Or(err, cpuErr, ctx.Err())
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
