package admission

import (
	"slices"
	"strconv"
	"testing"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// What admission promises is tested through the whole pipeline, in package guard.

const rules = `
rewrites: [{name: merge, match: queue, drop_labels: [id]}]
limits:
  - {name: ids, labels: [id], max_values: 3}
  - {name: cap, by: [__name__], max_series: 100}`

func newLedger(t testing.TB, journal func([]byte)) *Ledger {
	parsed, err := policy.Parse(policy.File{Name: "rules.yaml", Content: []byte(rules)})
	if err != nil {
		t.Fatal(err)
	}
	account := memory.NewBudget(1 << 30).NewAccount(memory.Series)
	l := New(Options{
		Hasher: series.NewHasher(1), Series: account, Cache: account, Journal: journal, Shared: true,
		IsMerged: func(series.ID, uint64) bool { return false },
	})
	l.SetRules(parsed.For(""), parsed.Digest())
	return l
}

// lookUp returns the batch of a request with one sample for each label set.
func lookUp(t testing.TB, l *Ledger, timestamp int64, all ...series.Labels) *Batch {
	var builder remotewrite.Builder
	for _, ls := range all {
		builder.Add(ls, []series.Sample{{Timestamp: timestamp}}, nil, nil)
	}
	req, err := remotewrite.NewDecoder(remotewrite.Options{Hasher: l.Hasher}).Decode(builder.Encode(remotewrite.V1).Snappy, remotewrite.Format{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(req.Release)
	b := new(Batch)
	l.LookUp(b, req)
	return b
}

func offerSome(t testing.TB, l *Ledger, timestamp int64) {
	var all []series.Labels
	for _, id := range []string{"1", "2", "3", "4"} {
		for _, name := range []string{"queue", "plain", "latency_bucket", "latency_sum"} {
			all = append(all, series.FromStrings("__name__", name, "id", id, "le", "1"))
		}
	}
	l.Decide(lookUp(t, l, timestamp, all...))
}

func numbered(count int, labels func(n string) []string) (all []series.Labels) {
	for n := range count {
		all = append(all, series.FromStrings(labels(strconv.Itoa(n))...))
	}
	return all
}

func TestASeriesAdmittedSinceItsLookUpIsNotRefused(t *testing.T) {
	l := newLedger(t, nil)
	all := numbered(100, func(n string) []string { return []string{"__name__", "full", "n", n} })
	// Each series is twice in the first request, and both are looked up before either is decided.
	batches := []*Batch{lookUp(t, l, 1, slices.Concat(all, all)...), lookUp(t, l, 2, all...)}
	for _, b := range batches {
		l.Decide(b)
		if i := slices.IndexFunc(b.Classes, func(c *Class) bool { return c.Action != Forward }); i >= 0 {
			t.Errorf("entry %d of %d is refused", i, len(b.Classes))
		}
	}
}

func TestManyClassesAreSavedInSmallRecords(t *testing.T) {
	l, loaded := newLedger(t, nil), newLedger(t, nil)
	l.Decide(lookUp(t, l, 1, numbered(5000, func(n string) []string { return []string{"__name__", "metric_" + n} })...))
	l.Save(false, func(record []byte) {
		if err := loaded.Load(record); err != nil || len(record) > 128<<10 {
			t.Errorf("a record of %d bytes: %v", len(record), err)
		}
	})
	if got := loaded.Total().Forwarded; got != 5000 {
		t.Errorf("%d series were loaded", got)
	}
}

func TestAllMemoryComesBackAfterSilence(t *testing.T) {
	l := newLedger(t, nil)
	offerSome(t, l, 1)
	offerSome(t, l, 2)
	l.Advance(2 * window.TicksPerWindow)
	l.Advance(3 * window.TicksPerWindow)
	if left := l.Series.Used() - int64(len(l.tallies))*tallyBytes; left != 0 || !l.IsEmpty() {
		t.Errorf("%d bytes are still taken, and IsEmpty is %v", left, l.IsEmpty())
	}
}

// FuzzLoad wants no record, from disk or from another guard, to upset a ledger.
func FuzzLoad(f *testing.F) {
	keep := func(record []byte) { f.Add(slices.Clone(record)) }
	l := newLedger(f, keep)
	offerSome(f, l, 1)
	l.Save(false, keep)
	offerSome(f, l, 2)

	f.Fuzz(func(t *testing.T, record []byte) {
		for _, load := range []func(*Ledger, []byte) error{(*Ledger).Load, (*Ledger).Apply} {
			l := newLedger(t, nil)
			_ = load(l, record)
			offerSome(t, l, 3)
			l.Rules(report.Query{Limit: 10}, nil)
			l.Save(true, func(saved []byte) {
				if err := newLedger(t, nil).Load(saved); err != nil {
					t.Fatalf("what was saved can't be loaded: %v", err)
				}
			})
			l.Advance(l.Now() + 2*window.TicksPerWindow)
			if n := l.Total().Forwarded; n != 0 {
				t.Fatalf("%d series never expire", n)
			}
		}
	})
}
