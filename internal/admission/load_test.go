package admission

import (
	"slices"
	"sync"
	"testing"

	"github.com/cardguard/cardguard/internal/window"
)

const someRules = `
rewrites: [{name: merge, match: queue, drop_labels: [id]}]
limits:
  - {name: ids, labels: [id], max_values: 3, overflow: fold}
  - {name: cap, by: [__name__], max_series: 100}`

func (r *rig) scrapeSome() {
	r.scrape(pod(1, 60), numbered(`queue{id="%d"}`, 1, 4), partsOf("latency", 1, 4, 5)[1:])
	r.scrape(stale(pod(1, 60)), pod(2, 200))
	r.scrape(pod(3, 10))
}

func TestASeriesAdmittedSinceItsLookUpIsNotRefused(t *testing.T) {
	r := newRig(t, 1, limitOf(100))
	g, all := r.guards[0], users(1, 101)
	// Each series is twice in the first request, and both are looked up before either is decided.
	for _, b := range []*Batch{r.lookUp(g, slices.Concat(all, all)), r.lookUp(g, all)} {
		g.Decide(b)
		for i, c := range b.Classes {
			if c.Refused != (i%101 == 100) {
				t.Errorf("entry %d of %d has the action %d", i, len(b.Classes), c.Action)
			}
		}
	}
}

func TestKnownSeriesDoNotWaitForTheJournal(t *testing.T) {
	r := newRig(t, 1, limitOf(100))
	r.scrape(users(1, 1))
	g, writing, done := r.guards[0], make(chan struct{}), make(chan struct{})
	began := sync.OnceFunc(func() { close(writing) })
	g.records.write = func([]byte) {
		began()
		<-done
	}
	var writer sync.WaitGroup
	writer.Go(func() { g.Decide(r.lookUp(g, users(2, 2))) })
	<-writing
	r.want(r.offer(users(1, 1)), users(1, 1))
	g.advance(window.TicksPerSlice)
	r.want(r.offer(users(1, 1)), users(1, 1)) // which renews it
	r.limit()
	close(done)
	writer.Wait()
}

func TestManyClassesAreSavedInSmallRecords(t *testing.T) {
	r := newRig(t, 1, someRules)
	r.scrape(numbered("metric_%d", 1, 5000))
	r.restart()
	for _, record := range r.guards[0].disk {
		if len(record) > 128<<10 {
			t.Errorf("a record has %d bytes", len(record))
		}
	}
	if got := r.guards[0].Total().Forwarded; got != 5000 {
		t.Errorf("%d series were loaded", got)
	}
}

func TestAllMemoryComesBackAfterSilence(t *testing.T) {
	r := newRig(t, 1, someRules)
	r.scrapeSome()
	r.wait(2 * window.TicksPerWindow)
	r.wait(2 * window.TicksPerWindow)
	if r.reload(""); r.account.Used() != 0 || !r.guards[0].IsEmpty() {
		t.Errorf("%d bytes are still taken, and IsEmpty is %v", r.account.Used(), r.guards[0].IsEmpty())
	}
}

// FuzzLoad wants no record, from disk or from another guard, to upset a controller.
func FuzzLoad(f *testing.F) {
	r := newRig(f, 2, someRules)
	r.scrapeSome()
	r.join()
	r.scrapeSome()
	r.guards[0].Save(true, func(record []byte) { r.guards[0].disk = append(r.guards[0].disk, slices.Clone(record)) })
	for _, record := range r.guards[0].disk {
		f.Add(record)
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		for _, load := range []func(*Controller, []byte) error{(*Controller).Load, (*Controller).Apply} {
			r := newRig(t, 1, someRules)
			_ = load(r.guards[0].Controller, record)
			r.now = r.guards[0].Now()
			r.scrapeSome()
			r.report(nil)
			r.restart()
			r.wait(2 * window.TicksPerWindow)
			if n := r.guards[0].Total().Forwarded; n != 0 {
				t.Fatalf("%d series never expire", n)
			}
		}
	})
}
