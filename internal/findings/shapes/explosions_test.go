package shapes

import (
	"cmp"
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

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

var (
	shapeRuns = flag.Int("shape-runs", 1, "runs of each shape, which take the circumstances in turn")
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
	unattended  circumstance = "unattended"
)

var circumstances = []circumstance{plain, limited, onAutopilot, paired, restarted, crashed}

// tap passes writes on to a storage while it is open, and discards them otherwise.
type tap struct {
	promtest.Storage
	open bool
}

func (t *tap) Send(ctx context.Context, p remotewrite.Payload, from upstream.Sender) remotewrite.Answer {
	if t.open {
		return t.Storage.Send(ctx, p, from)
	}
	return remotewrite.Answer{Status: http.StatusNoContent}
}

// truth is the exact count of one cause's series.
type truth struct {
	cause
	series []*source
	before int
	// due is the age at which the finding is promised.
	due   float64
	found report.Finding
}

func (c *truth) within(age, windows float64) (n int) {
	for _, s := range c.series {
		if s.lastAge > age-windows {
			n++
		}
	}
	return n
}

// trial plays a shape through a guard.
type trial struct {
	*rig
	scene
	exporter
	shape        shape
	circumstance circumstance
	tap          tap
	truths       []*truth
	backlog      [][]byte
	failed       map[string]bool
}

// Every shape is played unattended. One run is enough for the rest of the circumstances to have a shape each.
func TestExplosionsAreFoundAndFixed(t *testing.T) {
	shapes := slices.Concat(explodingShapes, reportedShapes)
	if *shapeRuns == 1 && *shapeSeed == 0 {
		shapes = shapes[:len(circumstances)]
	}
	runTrials(t, shapes, circumstances, (*trial).explode)
}

func TestOrdinaryChangesRaiseNoFinding(t *testing.T) {
	runTrials(t, quietShapes, circumstances, (*trial).stayQuiet)
}

func runTrials(t *testing.T, shapes []shape, circumstances []circumstance, play func(*trial)) {
	t.Parallel()
	for i, shape := range shapes {
		for run := *shapeSeed; run < *shapeSeed+*shapeRuns; run++ {
			random := rand.New(rand.NewPCG(uint64(i), uint64(run)))
			perWindow := []int{10, 10 + random.IntN(6), 16 + random.IntN(65)}[run%3]
			c := circumstances[(i+run)%len(circumstances)]
			t.Run(fmt.Sprintf("%s/%d,%s", shape.name, run, c), func(t *testing.T) {
				t.Parallel()
				play(newTrial(t, shape, c, scene{random: random, perWindow: cmp.Or(shape.perWindow, perWindow)}))
			})
		}
	}
}

func newTrial(t *testing.T, shape shape, c circumstance, s scene) *trial {
	tr := &trial{shape: shape, circumstance: c, scene: s, failed: map[string]bool{}, exporter: exporter{known: map[string]*source{}}}
	var folder string
	if c == restarted || c == crashed {
		folder = t.TempDir()
	}
	tr.rig = newRig(t, &tr.tap, folder)
	tr.load("rules", map[circumstance]string{
		limited:     "limits: [{name: cap, by: [__name__], max_series: 300}]",
		onAutopilot: "autopilot: {}",
		unattended:  "autopilot: {allow_drops: true}",
	}[c])
	for _, c := range tr.shape.causes {
		tr.truths = append(tr.truths, &truth{cause: c, due: math.Inf(1)})
	}
	tr.wait(time.Duration(tr.random.Int64N(int64(testWindow / 4))))
	tr.age = -2 - tr.random.Float64()/4
	return tr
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
	if tr.backlog = append(tr.backlog, slices.Clone(tr.expose())); !tr.held {
		sending := min(len(tr.backlog), 8)
		for _, body := range tr.backlog[:sending] {
			if answer := tr.send(body); !answer.OK() {
				tr.Fatalf("write got %d: %s", answer.Status, answer.Body)
			}
		}
		tr.backlog = tr.backlog[sending:]
	}
	tr.wait(testWindow / time.Duration(tr.perWindow))
	tr.scrape++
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

// awaitFindings plays until every cause has its finding.
func (tr *trial) awaitFindings() {
	for tr.age < 0 {
		tr.watch()
	}
	for _, c := range tr.truths {
		c.before = c.within(tr.age, 1)
	}
	for slices.ContainsFunc(tr.truths, func(c *truth) bool { return c.found.ID == "" }) {
		if tr.watch(); tr.age > 4 {
			tr.Fatal("missed")
		}
	}
}

func (tr *trial) explode() {
	tr.awaitFindings()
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
	tr.mend()
}

func (tr *trial) mend() {
	tr.mended, tr.repeated = true, nil
	for end := tr.age + 2.3; ; {
		listed := tr.next()
		for _, f := range listed {
			if f.State != report.Contained {
				tr.fail("fired again", "%s", f.Summary)
			}
		}
		if len(listed) == 0 {
			return
		} else if tr.age > end {
			tr.Fatalf("never resolved: %+v", listed)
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
	sentAt := tr.age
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
			tr.judgeOpening(c, f)
		} else if f.ID != c.found.ID || !f.Since.Equal(c.found.Since) {
			tr.fail("id", "%s became %s", c.found.Summary, f.Summary)
		}
		if f.State == report.Open && c.found.State == report.Contained {
			tr.fail("fired again", "%s", f.Summary)
		}
		if c.found.ID != "" && alertLabels(f) != alertLabels(c.found) {
			tr.fail("alert", "%s became %s", alertLabels(c.found), alertLabels(f))
		}
		if c.found = f; !slices.Equal(f.Labels, c.labels) {
			tr.fail("blame", "%s", f.Summary)
		}
	}
	for _, f := range open {
		tr.fail("extra", "%s", f.Summary)
	}
}

func alertLabels(f report.Finding) string {
	return fmt.Sprint(f.ID, f.FirstMetric, f.FirstLabels, f.SourceJob, f.SourceNamespace, f.Team == nil)
}

func (tr *trial) judgeOpening(c *truth, f report.Finding) {
	began := time.UnixMilli(c.series[slices.IndexFunc(c.series, func(s *source) bool { return !s.isOld })].samples[0].Timestamp)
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

// editOtherRules wants the suggested rules to be as they were.
func (tr *trial) editOtherRules() {
	var before []string
	for _, c := range tr.truths {
		before = append(before, c.found.Rule)
	}
	tr.load("other", "rewrites: [{name: other, match: other_total, drop_labels: [other]}]")
	for end := tr.age + 0.2; tr.age < end; {
		tr.watch()
		for i, c := range tr.truths {
			if c.found.Rule != before[i] {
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
		if c.found.State != report.Contained || len(c.found.HeldBy) == 0 {
			tr.fail("state", "%s, held by %v", c.found.State, c.found.HeldBy)
		}
		if forwarded > mostLeft(c.found, c.found.Rule) {
			tr.fail("unfixed", "%d forwarded, %d before, with\n%s", forwarded, c.found.SeriesBefore, c.found.Rule)
		}
		if c.metrics == 0 && !c.lossy && tr.circumstance != onAutopilot && (len(c.found.Examples) > 0 || len(c.found.Metrics) > 5) {
			tr.fail("shown", "%v, %v", c.found.Metrics, c.found.Examples)
		}
		if slices.ContainsFunc(c.scope, func(text string) bool { return !strings.Contains(c.found.Scope, text) }) {
			tr.fail("scope later", "%s", c.found.Scope)
		}
	}
	tr.tap.open = true
	tr.watch()
	tr.tap.open = false
	stored := tr.storedNames()
	for _, s := range tr.sent {
		if !s.isOutside || tr.circumstance == limited {
			continue
		}
		if name := s.labels.String(); !stored[name] {
			e, _ := tr.guard.Explain("", name)
			tr.fail("touched", "%s: %+v, with\n%s", name, e, tr.truths[0].found.Rule)
		}
	}
}

// storedNames returns the series that the storage has, as text.
func (tr *trial) storedNames() map[string]bool {
	names := map[string]bool{}
	for _, s := range tr.tap.Select(tr, `{__name__=~".+"}`) {
		names[nameOf(s.Labels)] = true
	}
	return names
}

func nameOf(stored labels.Labels) string {
	var ls series.Labels
	stored.Range(func(l labels.Label) { ls = append(ls, series.Label{Name: l.Name, Value: l.Value}) })
	return ls.String()
}

// mostLeft returns the series that a rule may leave. A limit lets those stay that were flowing.
func mostLeft(f report.Finding, rule string) int {
	if strings.HasPrefix(rule, "limits:") {
		return max(2*f.SeriesBefore, f.SeriesAfter*11/10)
	}
	return 2 * f.SeriesBefore
}
