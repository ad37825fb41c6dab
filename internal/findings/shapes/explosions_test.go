package shapes

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang/snappy"
	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

var (
	shapeRuns = flag.Int("shape-runs", 0, "runs of each shape, which take the circumstances in turn; 0 plays the first few once")
	shapeSeed = flag.Int("shape-seed", 0, "the first run")
)

// circumstance is what else happens while a shape plays.
type circumstance string

const (
	plain       circumstance = "plain"
	limited     circumstance = "limited"
	onAutopilot circumstance = "autopilot"
	paired      circumstance = "paired"
	restarted   circumstance = "restarted"
	crashed     circumstance = "crashed"
)

var circumstances = []circumstance{plain, limited, onAutopilot, paired, restarted, crashed}

// tap is a storage that notes the series it gets while it is open.
type tap struct {
	open bool
	got  map[string]bool
}

func (t *tap) Authorize(context.Context, upstream.Sender) (remotewrite.Answer, bool) {
	return remotewrite.Answer{}, true
}

func (t *tap) Send(_ context.Context, p remotewrite.Payload, _ upstream.Sender) remotewrite.Answer {
	var req prompb.WriteRequest
	if t.open {
		if plain, err := snappy.Decode(nil, p.Encode(remotewrite.V1).Snappy); err != nil || req.Unmarshal(plain) != nil {
			return remotewrite.Answer{Status: http.StatusBadRequest}
		}
	}
	for _, ts := range req.Timeseries {
		var ls series.Labels
		for _, l := range ts.Labels {
			ls = append(ls, series.Label{Name: l.Name, Value: l.Value})
		}
		t.got[ls.String()] = true
	}
	return remotewrite.Answer{Status: http.StatusNoContent}
}

// truth is the exact count of one cause's series.
type truth struct {
	cause
	lastSeen map[series.ID]float64
	before   int
	// due is the age at which the finding is promised.
	due   float64
	found report.Finding
}

func (c *truth) within(age, windows float64) (n int) {
	for _, seen := range c.lastSeen {
		if seen > age-windows {
			n++
		}
	}
	return n
}

// trial plays a shape through a guard.
type trial struct {
	*rig
	scene
	shape        shape
	circumstance circumstance
	tap          *tap
	truths       []*truth
	backlog      [][]byte
	untouched    []string
	failed       map[string]bool
}

func TestExplosionsAreFoundAndFixed(t *testing.T) { runTrials(t, explodingShapes, (*trial).explode) }

func TestOrdinaryChangesRaiseNoFinding(t *testing.T) { runTrials(t, quietShapes, (*trial).stayQuiet) }

func runTrials(t *testing.T, shapes []shape, play func(*trial)) {
	if *shapeRuns == 0 {
		shapes = shapes[:len(circumstances)]
	}
	for i, shape := range shapes {
		for run := *shapeSeed; run < *shapeSeed+max(*shapeRuns, 1); run++ {
			random := rand.New(rand.NewPCG(uint64(i), uint64(run)))
			tr := &trial{shape: shape, circumstance: circumstances[(i+run)%len(circumstances)], failed: map[string]bool{}}
			tr.scene = scene{random: random, perWindow: 10 + random.IntN(6)}
			if run%3 == 2 {
				tr.perWindow = 16 + random.IntN(65)
			}
			t.Run(fmt.Sprintf("%s/%d,%s,%d", shape.name, run, tr.circumstance, tr.perWindow), func(t *testing.T) {
				tr.start(t)
				play(tr)
			})
		}
	}
}

func (tr *trial) start(t *testing.T) {
	rules := map[circumstance]string{
		limited:     "limits: [{name: cap, by: [__name__], max_series: 300}]",
		onAutopilot: "autopilot: {}",
	}[tr.circumstance]
	tr.tap = &tap{got: map[string]bool{}}
	tr.rig = newRig(t, tr.tap)
	tr.load("rules", rules)
	for _, c := range tr.shape.causes {
		tr.truths = append(tr.truths, &truth{cause: c, lastSeen: map[series.ID]float64{}, due: math.Inf(1)})
	}
	tr.wait(time.Duration(tr.random.Int64N(int64(testWindow / 4))))
	tr.age = -2 - tr.random.Float64()/4
}

// fail reports each kind of fault once.
func (tr *trial) fail(kind, format string, args ...any) {
	if !tr.failed[kind] {
		tr.failed[kind] = true
		tr.Errorf("%s at %.2f: %s", kind, tr.age, fmt.Sprintf(format, args...))
	}
}

// next sends one scrape, lets its interval pass, and returns the findings.
func (tr *trial) next() []report.Finding {
	var b remotewrite.Builder
	hasher, sent := series.NewHasher(1), map[series.ID]bool{}
	emit := func(name string, pairs []string) series.Labels {
		ls := series.FromStrings(append(pairs, series.NameLabel, name)...)
		id := hasher.ID(ls)
		if sent[id] {
			return ls
		}
		sent[id] = true
		for _, c := range tr.truths {
			if strings.HasPrefix(name, c.prefix) {
				c.lastSeen[id] = tr.age
			}
		}
		sample := []series.Sample{{Timestamp: tr.now.UnixMilli(), Value: float64(tr.scene.scrape)}}
		if tr.circumstance == paired {
			b.Add(append(series.Labels{{Name: replicaLabel, Value: "b"}}, ls...), sample, nil, nil)
			ls = append(series.Labels{{Name: replicaLabel, Value: "a"}}, ls...)
			ls.Sort()
		}
		b.Add(ls, sample, nil, nil)
		return ls
	}
	tr.inside = func(name string, pairs ...string) { emit(name, pairs) }
	tr.outside = func(name string, pairs ...string) {
		if ls := emit(name, pairs); tr.tap.open {
			tr.untouched = append(tr.untouched, ls.String())
		}
	}
	requests(tr.outside, "bystander_total", "bystander", 5)
	tr.shape.traffic(&tr.scene)
	if tr.backlog = append(tr.backlog, slices.Clone(b.Encode(remotewrite.V1).Snappy)); !tr.held {
		sending := min(len(tr.backlog), 8)
		for _, body := range tr.backlog[:sending] {
			if answer := tr.send(body); !answer.OK() {
				tr.Fatalf("write got %d: %s", answer.Status, answer.Body)
			}
		}
		tr.backlog = tr.backlog[sending:]
	}
	tr.wait(testWindow / time.Duration(tr.perWindow))
	tr.scene.scrape++
	tr.age += 1 / float64(tr.perWindow)
	return tr.report().Findings
}

func (tr *trial) interrupt() {
	switch tr.circumstance {
	case restarted:
		tr.restart()
	case crashed:
		tr.crash()
	default:
	}
}

func (tr *trial) stayQuiet() {
	for _, until := range []float64{tr.random.Float64() - 0.5, 3} {
		for tr.age < until {
			for _, f := range tr.next() {
				tr.fail("noise", "%s", f.Summary)
			}
		}
		tr.interrupt()
	}
}

func (tr *trial) explode() {
	for tr.age < 0 {
		tr.watch()
	}
	for _, c := range tr.truths {
		c.before = c.within(tr.age, 1)
	}
	for slices.ContainsFunc(tr.truths, func(c *truth) bool { return c.found.ID == "" }) {
		if tr.watch(); tr.age > 3 {
			tr.Fatal("missed")
		}
	}
	tr.interrupt()
	tr.watchFor(0.3)
	if tr.circumstance != onAutopilot || tr.truths[0].lossy {
		tr.loadSuggestions()
	}
	tr.watchFor(0.4)
	tr.interrupt()
	tr.watchFor(0.5)
	tr.editOtherRules()
	tr.watchFor(0.3)
	tr.wantFixed()
	tr.watchFor(0.9)

	tr.mended = true
	for end := tr.age + 2.3; len(tr.next()) > 0; {
		if tr.age > end {
			tr.Fatal("never closed")
		}
	}
}

func (tr *trial) watchFor(windows float64) {
	for end := tr.age + windows; tr.age < end; {
		tr.watch()
	}
}

// watch plays a scrape, and holds the findings to the truth.
func (tr *trial) watch() {
	sentAt, began := tr.age, tr.now.Add(-time.Duration(tr.age*float64(testWindow)))
	open := tr.next()
	for _, c := range tr.truths {
		if now := c.within(sentAt, 1); sentAt > 0 && now >= 2*c.before && now >= c.before+1000 {
			c.due = min(c.due, sentAt+0.25)
		}
		at := slices.IndexFunc(open, func(f report.Finding) bool { return strings.HasPrefix(f.Metrics[0]+"_", c.prefix) })
		if at < 0 {
			if c.found.ID != "" {
				tr.fail("vanished", "%s", c.found.Summary)
			} else if tr.age > c.due+1.0/40 {
				tr.fail("late", "due at %.2f", c.due)
			}
			continue
		}
		f := open[at]
		open = slices.Delete(open, at, at+1)
		if c.found.ID == "" {
			tr.judgeOpening(c, f, began)
		} else if f.ID != c.found.ID || !f.Since.Equal(c.found.Since) {
			tr.fail("id", "%s became %s", c.found.Summary, f.Summary)
		}
		if c.found = f; !slices.Equal(f.Labels, c.labels) {
			tr.fail("blame", "%s", f.Summary)
		}
	}
	for _, f := range open {
		tr.fail("extra", "%s", f.Summary)
	}
}

func (tr *trial) judgeOpening(c *truth, f report.Finding, began time.Time) {
	if c.metrics > 0 && len(f.Metrics) != c.metrics {
		tr.fail("metrics", "%v", f.Metrics)
	}
	if slices.ContainsFunc(c.scope, func(text string) bool { return !strings.Contains(f.Scope, text) }) {
		tr.fail("scope", "%s", f.Scope)
	}
	if f.Since.Sub(began).Abs() > testWindow/4 {
		tr.fail("since", "off by %v", f.Since.Sub(began))
	}
	if c.before > 0 && (f.SeriesBefore*10 < c.before*9 || f.SeriesBefore*10 > c.before*12) {
		tr.fail("before", "%d, want %d", f.SeriesBefore, c.before)
	}
	if least, most := c.within(tr.age, 1)*8/10, c.within(tr.age, 1.4)*11/10; f.SeriesNow < least || f.SeriesNow > most {
		tr.fail("now", "%d, want %d to %d", f.SeriesNow, least, most)
	}
	if f.Lossless == c.lossy {
		tr.fail("lossless", "%v for\n%s", f.Lossless, f.Rule)
	}
	drivers := tr.report().Drivers
	for _, label := range c.labels {
		if len(f.Examples[label]) == 0 {
			tr.fail("examples", "%v", f.Examples)
		}
		if c.metrics > 0 && !slices.ContainsFunc(drivers, func(d report.Driver) bool { return d.Label == label }) {
			tr.fail("drivers", "%v", drivers)
		}
	}
}

func (tr *trial) loadSuggestions() {
	for _, c := range tr.truths {
		tr.load(c.found.ID, c.found.Rule)
	}
}

// editOtherRules wants the suggested rules to be as they were, or absent for a moment.
func (tr *trial) editOtherRules() {
	var before []string
	for _, c := range tr.truths {
		before = append(before, c.found.Rule)
	}
	tr.load("other", "rewrites: [{name: other, match: other_total, drop_labels: [other]}]")
	for end := tr.age + 0.2; tr.age < end; {
		tr.watch()
		for i, c := range tr.truths {
			if c.found.Rule != before[i] && (tr.age >= end || !strings.HasPrefix(c.found.Rule, "#")) {
				tr.fail("rule changed", "from\n%sto\n%s", before[i], c.found.Rule)
			}
		}
	}
}

func (tr *trial) wantFixed() {
	metrics := tr.guard.Report(report.Query{Limit: math.MaxInt}).Metrics
	for _, c := range tr.truths {
		forwarded := 0
		for _, m := range metrics {
			if strings.HasPrefix(m.Name+"_", c.prefix) {
				forwarded += m.ForwardedSeries
			}
		}
		if forwarded > 2*c.found.SeriesBefore {
			tr.fail("unfixed", "%d forwarded, %d before, with\n%s", forwarded, c.found.SeriesBefore, c.found.Rule)
		}
		if c.metrics == 0 && tr.circumstance != onAutopilot && (len(c.found.Examples) > 0 || len(c.found.Metrics) > 5) {
			tr.fail("shown", "%v, %v", c.found.Metrics, c.found.Examples)
		}
		if slices.ContainsFunc(c.scope, func(text string) bool { return !strings.Contains(c.found.Scope, text) }) {
			tr.fail("scope later", "%s", c.found.Scope)
		}
	}
	tr.tap.open = true
	tr.watch()
	tr.tap.open = false
	for _, name := range tr.untouched {
		if tr.circumstance != limited && !tr.tap.got[name] {
			e, _ := tr.guard.Explain("", name)
			tr.fail("touched", "%s: %+v, with\n%s", name, e, tr.truths[0].found.Rule)
		}
	}
}
