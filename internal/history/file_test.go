package history

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/internal/report"
)

var update = flag.Bool("update", false, "record a file of the present format in testdata")

func TestOpensEveryFormat(t *testing.T) {
	fixture := func(version int) string { return filepath.Join("testdata", fmt.Sprintf("format-%d.db", version)) }
	const rules = `limits: [{name: cap, max_series: 100}]`
	if *update {
		r := newRig(t)
		r.load(rules)
		r.limits = []report.Rule{{Name: "cap", Budgets: []report.Budget{{Used: 100, Max: 100}}}}
		r.play(time.Hour, 10*time.Minute)
		r.explode("ann")
		r.play(time.Hour, 10*time.Minute)
		r.check(r.archive.db.compact())
		r.check(os.MkdirAll("testdata", 0o755))
		r.check(os.WriteFile(fixture(FormatVersion), []byte(r.file()), 0o644))
	}
	for version := 1; version <= FormatVersion; version++ {
		r := newRig(t)
		data, err := os.ReadFile(fixture(version))
		r.check(err)
		r.check(os.WriteFile(r.path(), data, 0o600))
		r.now, r.options.Rules = epoch.Add(3*time.Hour), r.parse(rules)
		r.kill()
		h := r.History(r.since(epoch))
		f, _ := r.PastFinding("t", "f1")
		if len(h.Times) != 12 || fmt.Sprint(h.GrownMetrics) != "[{requests_total 0 52000 false}]" || h.Teams[0].Name != "shop" || f.PeakSeries != 52000 {
			t.Errorf("format %d has %+v and %+v", version, h, f)
		}
		if events := r.Events(report.Query{Tenant: "t", Limit: 10, End: epoch.Add(2 * time.Hour)}); len(events) != 3 {
			t.Errorf("format %d has the events %+v", version, events)
		}
	}
}

func TestALaterFormatIsLeftAlone(t *testing.T) {
	r := newRig(t)
	r.check(r.archive.db.update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(versionKey, []byte("99")) }))
	before := r.file()
	if _, err := Open(r.options); err == nil || !strings.Contains(err.Error(), "a newer cardguard wrote it") || r.file() != before {
		t.Errorf("Open says %v", err)
	}
}

func TestADamagedFileStopsNothing(t *testing.T) {
	r := newRig(t)
	r.explode("")
	r.play(day, 10*time.Minute)
	whole, random := r.file(), rand.New(rand.NewPCG(1, 2))
	for i := range 30 {
		data := []byte(whole)
		if at := random.IntN(len(data)/4096) * 4096; i%3 == 0 {
			data = data[:at]
		} else {
			for j := range 4096 {
				data[at+j] = byte(random.Uint32() * uint32(i%3-1))
			}
		}
		r.check(os.Remove(r.path()))
		r.check(os.WriteFile(r.path(), data, 0o600))
		r.kill()
		for range 3 {
			r.History(r.since(epoch))
			r.Events(r.since(epoch))
			r.play(time.Hour, time.Hour)
		}
		r.kill()
		if h := r.History(r.since(r.now)); len(h.Times) != 1 {
			t.Errorf("after damage %d, the last point is not stored:\n%s", i, &r.logged)
		}
	}
}

func TestWhatCouldNotBeWrittenIsWrittenLater(t *testing.T) {
	r := newRig(t)
	r.play(time.Minute, tick)
	away := r.options.Dir + ".away"
	r.check(os.Rename(r.options.Dir, away))
	r.explode("")
	r.play(10*time.Minute, tick)
	if h := r.History(report.Query{Tenant: "t", Limit: 1}); !r.Failing() || len(h.Times) != 22 {
		t.Errorf("failing is %t, with %d points", r.Failing(), len(h.Times))
	}
	r.wantEvents(report.FindingOpened)

	r.check(os.Rename(away, r.options.Dir))
	if r.play(tick, tick); r.Failing() {
		t.Error("it still fails")
	}
	r.kill()
	r.wantEvents(report.FindingOpened)
	if h := r.History(r.since(epoch)); len(h.Times) != 23 {
		t.Errorf("%d points are stored", len(h.Times))
	}
}

func TestAFloodCostsOnlyItsOwnHistory(t *testing.T) {
	const bound = 2 << 20
	r := newRig(t, func(o *Options) { o.MaxBytes = bound })
	r.play(2*day, time.Hour)
	flood := newRig(t)
	for round := range 40 {
		clear(flood.teams)
		for i := range 1000 {
			flood.teams[fmt.Sprint("user-", round, "-", i)] = 1
		}
		flood.metrics["up"]++
		r.Record("flood", flood)
		if r.play(time.Hour, time.Hour); len(r.file()) > bound {
			t.Fatalf("after %d hours the file has %d bytes", round, len(r.file()))
		}
	}
	r.kill()
	if h := r.History(r.since(epoch)); len(h.Times) < 88 || !h.Times[0].Equal(epoch.Add(time.Hour)) || !slices.ContainsFunc(h.Teams, func(c report.Curve) bool { return c.Name == "shop" }) {
		t.Errorf("the quiet tenant has %d points, from %s", len(h.Times), h.Times[0])
	}
}

func TestAFloodOfTenantsGetsNoHistoryButALargeOneDoes(t *testing.T) {
	r := newRig(t, func(o *Options) { o.MaxBytes = 16 << 20 })
	for i := range 5000 {
		r.Record(fmt.Sprint(i), r)
	}
	r.metrics["up"] = 20_000
	r.play(time.Minute, tick)
	if used, h := r.options.Memory.Used(), r.History(r.since(epoch)); used > 2<<20 || len(h.Times) != 2 {
		t.Errorf("%d bytes are in use, and the large tenant has %d points", used, len(h.Times))
	}
}

func TestAGuardCopiesWhatItMissedFromAnother(t *testing.T) {
	const rules = `rewrites: [{name: r, drop_labels: [%s]}]`
	a := newRig(t)
	a.load(fmt.Sprintf(rules, "other"))
	a.play(day, time.Hour)
	a.explode("SECRET")
	a.play(time.Hour, 10*time.Minute)

	// The new guard has rules that the other has yet to load.
	b := newRig(t)
	b.now, b.options.Rules = a.now.Add(time.Second), b.parse(fmt.Sprintf(rules, "user"))
	b.options.Missed = func(since time.Time) io.ReadCloser {
		var exported bytes.Buffer
		a.check(a.Export(&exported, since))
		return io.NopCloser(&exported)
	}
	b.kill()
	b.findings, b.metrics = slices.Clone(a.findings), maps.Clone(a.metrics)
	b.findings[0].Examples, b.findings[0].Rule = nil, ""
	b.play(tick, tick)
	b.wantEvents(report.RulesLoaded, report.FindingOpened, report.RulesLoaded)
	if strings.Contains(b.file(), "SECRET") {
		t.Error("a value that its rules remove came along")
	}

	// It is down while the finding ends.
	a.play(time.Hour, 10*time.Minute)
	a.resolve()
	a.play(time.Hour, 10*time.Minute)
	b.now = a.now.Add(time.Second)
	b.kill()
	f, _ := b.PastFinding("t", "f1")
	if h := b.History(b.since(epoch)); f.State != report.Resolved || len(h.Times) < 24+18 || h.Teams[0].Name != "shop" {
		t.Errorf("it has %d points, and the finding is %s", len(h.Times), f.State)
	}
}
