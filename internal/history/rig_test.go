package history

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
)

const (
	tick = 30 * time.Second
	day  = 24 * time.Hour
)

var epoch = time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)

// A rig is a store, and one tenant whose figures a test sets.
type rig struct {
	*testing.T
	*Store
	options Options
	now     time.Time
	logged  strings.Builder

	metrics, teams map[string]int
	findings       []report.Finding
	limits         []report.Rule
}

func newRig(t *testing.T, change ...func(*Options)) *rig {
	r := &rig{T: t, now: epoch, metrics: map[string]int{"up": 100}, teams: map[string]int{"shop": 100}}
	r.options = Options{
		Dir: t.TempDir(), Window: 40 * tick, MaxBytes: 256 << 20, TeamLabel: "namespace", Rules: r.parse(""),
		Memory: memory.NewBudget(1 << 30), Logger: slog.New(slog.NewTextHandler(&r.logged, nil)), Now: func() time.Time { return r.now },
	}
	for _, change := range change {
		change(&r.options)
	}
	r.kill()
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) parse(rules string) *policy.Rules {
	parsed, err := policy.Parse(policy.File{Name: "rules.yaml", Content: []byte(cmp.Or(rules, "limits: []"))})
	r.check(err)
	return parsed
}

// kill starts another store on the folder, with no word to the one before.
func (r *rig) kill() {
	var err error
	r.Store, err = Open(r.options)
	r.check(err)
}

func (r *rig) load(rules string) {
	r.options.Rules = r.parse(rules)
	r.SetRules(r.options.Rules)
}

func (r *rig) Total() (total report.Metric) {
	for _, n := range r.metrics {
		total.OfferedSeries += n
	}
	total.ForwardedSeries = total.OfferedSeries
	return total
}

func (r *rig) Findings() []report.Finding { return r.findings }

func (r *rig) Details() Details {
	d := Details{Rules: r.limits}
	for name, n := range r.metrics {
		d.Metrics = append(d.Metrics, report.Metric{Name: name, OfferedSeries: n, ForwardedSeries: n})
	}
	slices.SortFunc(d.Metrics, func(a, b report.Metric) int { return b.OfferedSeries - a.OfferedSeries })
	for name, n := range r.teams {
		d.Teams = append(d.Teams, report.Team{Team: name, OfferedSeries: n, ForwardedSeries: n})
	}
	return d
}

// play records a point every step, and writes as a guard would after every hundred and at the end.
func (r *rig) play(d, step time.Duration) {
	for i := 1; d > 0; d, i = d-step, i+1 {
		r.now = r.now.Add(step)
		if r.Record("t", r); i%100 == 0 {
			r.Write()
		}
	}
	r.Flush()
}

func (r *rig) since(start time.Time) report.Query {
	return report.Query{Tenant: "t", Limit: 1000, Start: start}
}

func (r *rig) wantEvents(kinds ...report.EventKind) []report.Event {
	r.Helper()
	events := r.Events(r.since(epoch))
	slices.Reverse(events)
	if !slices.EqualFunc(events, kinds, func(e report.Event, kind report.EventKind) bool { return e.Kind == kind }) {
		r.Fatalf("the events are %+v, want %v", events, kinds)
	}
	return events
}

func (r *rig) path() string { return filepath.Join(r.options.Dir, FileName) }

func (r *rig) file() string {
	data, err := os.ReadFile(r.path())
	r.check(err)
	return string(data)
}

func (r *rig) explode(secret string) *report.Finding {
	r.metrics["requests_total"] = 52000
	r.findings = []report.Finding{{
		ID: "f1", State: report.Open, Team: new("shop"), Metrics: []string{"requests_total"}, Labels: []string{"user"}, Since: r.now,
		Scope: `requests_total{job="api"}`, SeriesBefore: 900, SeriesNow: 52000, ForwardedNow: 52000,
		Examples: map[string][]string{"user": {secret}}, Summary: `It grew where job="api".`, Rule: "except: " + secret,
	}}
	return &r.findings[0]
}

func (r *rig) resolve() {
	f := &r.findings[0]
	f.State, f.ResolvedAt, f.Reason, f.SeriesNow, f.HeldBy, f.Autopilot = report.Resolved, r.now, "Its series are gone.", 900, nil, false
	r.metrics["requests_total"] = 900
}
