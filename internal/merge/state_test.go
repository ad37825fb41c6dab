package merge_test

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/series"
)

// everything is a scrape of a merged counter, gauge and both histograms, and of two passthrough sources.
func (r *rig) everything(n float64) []entry {
	return slices.Concat(
		r.counters(1e6+n, 5e6+n), r.gauges("sessions", 3, 6), r.classic("a", 100+n, "1"), r.classic("b", n, "1"),
		[]entry{r.native("a", counts{100 + n}.native(1)), r.native("b", counts{n}.native(0))},
		[]entry{r.at(700+n, `lone_total{user="a-secret"}`), r.at(700+n, `lone_count{user="a-secret"}`)},
	)
}

// oneByOne writes each entry in a request of its own, which would let a forgotten source pass alone.
func (r *rig) oneByOne(from, to float64) {
	for n := from; n < to; n++ {
		for _, e := range r.everything(n) {
			r.write(e)
		}
		r.wait(scrape)
	}
}

func (r *rig) wantEverything(least, most float64) {
	r.t.Helper()
	r.wantRises("hits_total", 2*least, 2*most, 2)
	r.wantRises("work", 2*least, 2*most, 2)
	r.wantRises("work_count", 4*least, 4*most, 4)
	if values := r.values("sessions"); slices.Min(values) != 9 || slices.Max(values) != 9 {
		r.t.Errorf("sessions is %v", values)
	}
}

func TestCleanRestartKeepsTotals(t *testing.T) {
	for _, credentials := range []uint64{0, 1} {
		r := newRig(t)
		r.from = token("", credentials)
		r.scrapes(5, r.everything)
		r.write(r.everything(5)...)
		r.drain()
		records := r.save(true)
		if all := bytes.Join(append(records, r.journal...), nil); bytes.Contains(all, []byte("secret")) {
			t.Error("a record holds a removed value or a token")
		}
		r.restart(slices.Concat(r.journal, records, r.journal)...)
		r.from = token("", 2*credentials) // The hash of the same token differs between processes.
		r.wait(scrape)
		r.oneByOne(6, 12)
		r.wantEverything(11, 11)
		if last := r.last("hits_total").value; last != 22 {
			t.Errorf("the total is %v, want 22", last)
		}
	}
}

func TestCleanRestartKeepsPassthroughSources(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, r.everything)
	r.restart(r.save(true)...)
	r.scrapes(4, func(i float64) []entry {
		return []entry{
			r.at(9e6, `lone_total{user="b"}`), r.at(9e6, `lone_count{user="b"}`),
			r.at(703+i, `lone_total{user="a-secret"}`), r.at(703+i, `lone_count{user="a-secret"}`),
		}
	})
	r.wait(2 * scrape)
	r.wantValues("lone_total", 700, 701, 702, 703, 704, 705, 706)
	r.wantValues("lone_count", 700, 701, 702, 703, 704, 705, 706)
}

func TestCrashCausesNoSpike(t *testing.T) {
	for name, records := range map[string]func(r *rig) [][]byte{
		"journal":  func(r *rig) [][]byte { return r.journal },
		"snapshot": func(r *rig) [][]byte { return r.save(false) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.scrapes(5, r.everything)
			unanswered := r.everything(5)
			r.write(unanswered...)
			r.wait(scrape)
			r.restart(records(r)...)
			for i, route := range r.write(unanswered[:1]...) {
				if route != merge.Merge {
					t.Errorf("source %d passes alone", i)
				}
			}
			r.write(unanswered[1:]...)
			r.oneByOne(6, 12)
			r.wantEverything(10, 11)
		})
	}
}

func FuzzLoad(f *testing.F) {
	r := newRig(f)
	r.scrapes(4, r.everything)
	for _, record := range append(r.save(true), r.journal...) {
		f.Add(record)
		if err := newRig(f).Load([][]byte{record[:len(record)-1]}); err == nil {
			f.Errorf("a record of kind %d loads without its last byte", record[0])
		}
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		r := newRig(t)
		_ = r.types.Load(record)
		if r.Load([][]byte{record}) != nil {
			return
		}
		r.now = r.now.Add(4 * scrape)
		r.scrapes(5, r.everything)
		r.restart(r.save(true)...)
	})
}

func TestTargetWithAWrongClockSilencesNoOtherAfterACrash(t *testing.T) {
	r := newRig(t)
	both := func(i float64) []entry {
		ahead := r.groups(1, i)
		for _, e := range ahead {
			e.samples[0].Timestamp += (24 * time.Hour).Milliseconds()
		}
		return append(ahead, r.counters(i, i)...)
	}
	r.scrapes(4, both)
	r.now = r.now.Add(-scrape)
	unanswered := both(3)
	r.now = r.now.Add(scrape)
	r.restart(r.journal...)
	r.write(unanswered...)
	r.scrapes(4, func(i float64) []entry { return both(4 + i) })
	r.wantRises("hits_total", 12, 14, 2)
	r.wantRises("m0_total", 12, 14, 2)
}

func TestAggregatorIsNotEmptyWhileItRemembersACounter(t *testing.T) {
	r := newRig(t)
	r.scrapes(3, func(i float64) []entry { return r.counters(i, i) })
	if r.wait(2 * testWindow); r.IsEmpty() {
		t.Error("it is empty after two windows")
	}
	if r.wait(73 * testWindow); !r.IsEmpty() {
		t.Error("it is not empty after 75 windows")
	}
}

func TestCleanRestartKeepsTheTotalsOfAHugeGroup(t *testing.T) {
	const users, buckets = 270, 1000
	r := newRig(t)
	send := func(v float64) {
		for user := range users {
			var entries []entry
			for le := range buckets {
				ls := series.FromStrings(series.NameLabel, "work_bucket", "le", strconv.Itoa(le), "user", strconv.Itoa(user))
				entries = append(entries, entry{labels: ls, samples: []series.Sample{{Timestamp: r.now.UnixMilli(), Value: v}}})
			}
			r.write(entries...)
		}
		r.wait(scrape)
	}
	send(0)
	send(1)
	r.drain()
	r.restart(r.save(true)...)
	send(2)
	r.drain()
	r.wantValues(`work_bucket{le="7"}`, 0, users, 2*users)
}

func TestBacklogsOfShardsAfterACrashCauseNoSpike(t *testing.T) {
	r := newRig(t)
	r.scrapes(5, func(n float64) []entry { return r.counters(n, n) })
	r.restart(r.journal...)
	var shards [2][]entry
	for n := 5.0; n < 15; n++ {
		for shard, e := range r.counters(n, n) {
			shards[shard] = append(shards[shard], e)
		}
		r.wait(scrape)
	}
	for _, backlog := range shards {
		for _, e := range backlog {
			r.write(e)
		}
		r.wait(3 * time.Second)
	}
	r.scrapes(3, func(n float64) []entry { return r.counters(15+n, 15+n) })
	r.wantRises("hits_total", 28, 34, 4) // a slot may span two scrapes while the interval is unknown
}
