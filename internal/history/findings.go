package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/promql/parser"
	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/internal/cli/terminal"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

type storedFinding struct {
	report.PastFinding
	// TeamHash outlasts the team's name. It is 0 for no team.
	TeamHash  uint64    `json:"-"`
	SeenAt    time.Time `json:"seen_at"`
	savedAt   time.Time
	needsPlot bool
}

func (f *storedFinding) encode() []byte { return encodeJSON(f.SeenAt, f.TeamHash, f) }

func decodeFinding(value []byte) *storedFinding {
	f := &storedFinding{}
	f.TeamHash = decodeJSON(value, f)
	return f
}

func (s *Store) restoreFindings(tx *bolt.Tx, sc scope) error {
	return forEach(tx, sc, findingsBucket, func(key, value []byte) error {
		if s.archive.unerased.Load() {
			value = s.archive.erased(place{sc, string(findingsBucket), string(key)}, value)
		}
		f := decodeFinding(value)
		// The guard still lists one that was resolved just before it stopped.
		if f.State != report.Resolved || s.archive.opts.Now().Sub(f.SeenAt) < 24*time.Hour+2*s.archive.opts.Window {
			t := s.tenants.lock(sc.tenant())
			defer t.mu.Unlock()
			f.Plot, t.findings[f.ID] = report.History{}, f
		}
		return nil
	})
}

// watchFindings follows each finding to its end, and logs its steps.
func (t *tenant) watchFindings(listed []report.Finding, now time.Time) {
	before, counts := t.findings, map[key]count{}
	t.findings = make(map[string]*storedFinding, len(listed))
	for _, f := range listed {
		t.findings[f.ID] = t.follow(before[f.ID], f, now)
		if f.State != report.Resolved {
			counts[findingKey(f.ID)] = count{f.SeriesNow, f.ForwardedNow}
		}
	}
	var ended []key
	for id, old := range before {
		ended = append(ended, findingKey(id))
		if t.findings[id] != nil || old.State == report.Resolved && !old.needsPlot {
			continue
		}
		// A guard that has just started, or has just joined, may not have heard of it yet.
		if t.findings[id] = old; old.State != report.Resolved && t.recent.lastPoint() > window.TicksPerSlice {
			t.findings[id] = t.follow(old, lost(old), now)
		}
	}
	t.recent.setFindings(counts, ended)
}

// abandonIfUnknown ends the findings that the last guard left open, of a tenant that this one doesn't have.
func (t *tenant) abandonIfUnknown() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := t.archive.opts.Now(); len(t.recent.moments) == 0 && now.Sub(t.archive.openedAt) > max(time.Hour, t.archive.opts.Window) {
		for _, old := range t.findings {
			if old.State != report.Resolved {
				t.follow(old, lost(old), now)
			}
		}
		t.findings, t.gone = nil, true
	}
}

func lost(old *storedFinding) report.Finding {
	f := old.Finding
	f.State, f.ResolvedAt, f.Reason, f.Autopilot = report.Resolved, old.SeenAt, "The guard lost track of it.", false
	return f
}

func (t *tenant) follow(old *storedFinding, f report.Finding, now time.Time) *storedFinding {
	if old == nil {
		old = &storedFinding{TeamHash: hashOfTeam(f.Team)}
	} else if old.State == report.Resolved && f.State == report.Resolved {
		return old
	}
	next := *old
	next.Finding, next.SeenAt = f, now
	if f.SeriesNow > old.PeakSeries {
		next.PeakSeries, next.PeakAt = f.SeriesNow, now
	}
	if len(f.HeldBy) == 0 && f.State == report.Resolved {
		next.HeldBy = old.HeldBy
	}
	events := stepsBetween(old.Finding, &next)
	for _, e := range events {
		t.archive.addEvent(scopeOf(t.name), e)
	}
	if len(events) > 0 || next.PeakSeries > old.PeakSeries || now.Sub(old.savedAt) >= window.Slice(t.archive.opts.Window) {
		next.savedAt = now
		next.needsPlot = f.State == report.Resolved
		t.archive.queue.put(scopeOf(t.name), findingsBucket, []byte(f.ID), next.encode())
	}
	return &next
}

// savePlots stores a plot with each finding that has just been resolved. Weeks later,
// the frames would be too far apart to show a short one.
func (s *Store) savePlots(t *tenant) {
	var resolved []storedFinding
	t.mu.Lock()
	for _, f := range t.findings {
		if f.needsPlot {
			f.needsPlot, resolved = false, append(resolved, *f)
		}
	}
	t.mu.Unlock()
	for _, f := range resolved {
		f.Plot = s.plotOf(t.name, f.Finding)
		s.archive.queue.put(scopeOf(t.name), findingsBucket, []byte(f.ID), f.encode())
	}
}

func (s *Store) plotOf(tenant string, f report.Finding) report.History {
	ofTeam, ofTenant := memberKeys(f)
	wanted := map[key]bool{findingKey(f.ID): true}
	for _, k := range slices.Concat(ofTeam, ofTenant) {
		wanted[k] = true
	}
	var end time.Time
	if f.State == report.Resolved {
		end = f.ResolvedAt.Add(s.archive.opts.Window)
	}
	p := s.span(tenant, f.Since.Add(-s.archive.opts.Window), end, func(k key) bool { return wanted[k] })
	h := p.plot(key{})
	h.Total = p.findingCurve(f)
	return h
}

// stepsBetween returns the events that lead from one state of a finding to the next.
func stepsBetween(old report.Finding, f *storedFinding) (events []storedEvent) {
	add := func(kind report.EventKind, format string, args ...any) {
		say := func(what string) string { return fmt.Sprintf(format, append([]any{what}, args...)...) }
		e := storedEvent{Event: report.Event{Kind: kind, Summary: say(subjectOf(f.Labels, f.Metrics)), Team: f.Team, Finding: f.ID}}
		if len(f.Metrics) > 0 {
			e.Plain, e.Quotes = say(subjectOf(f.Labels, nil)), map[string]string{series.NameLabel: f.Metrics[0]}
		}
		events = append(events, e)
	}
	if old.ID == "" {
		add(report.FindingOpened, "Found an explosion of %s: from %s to %s series.", terminal.Count(f.SeriesBefore), terminal.Count(f.SeriesNow))
	}
	if f.Autopilot && !old.Autopilot {
		add(report.AutopilotApplied, "Autopilot applies its rule to the explosion of %s.")
	}
	switch {
	case f.State == old.State:
	case f.State == report.Contained:
		add(report.FindingContained, "The explosion of %s is held by %s.", cmp.Or(strings.Join(f.HeldBy, ", "), "the rules"))
	case f.State == report.Resolved:
		add(report.FindingResolved, "The explosion of %s is over, after a peak of %s series. %s", terminal.Count(f.PeakSeries), f.Reason)
	case old.ID != "":
		add(report.FindingReopened, "The explosion of %s reaches the storage again.")
	}
	if old.Autopilot && !f.Autopilot {
		add(report.AutopilotWithdrew, "Autopilot withdrew its rule for the explosion of %s.")
	}
	return events
}

func subjectOf(blamed, metrics []string) string {
	where := "some metrics"
	if len(metrics) == 1 {
		where = metrics[0]
	} else if len(metrics) > 1 {
		where = metrics[0] + " and others"
	}
	switch {
	case len(blamed) == 0:
		return where
	case blamed[0] != series.NameLabel:
		return strings.Join(blamed, " and ") + " in " + where
	case len(metrics) > 0:
		return "metric names like " + metrics[0]
	}
	return "metric names"
}

// erase leaves the labels to blame and the figures. Examples and rules go at any change of
// rewrites, since they quote values without the rest of their series, which may decide.
func (f *storedFinding) erase(e eraser) {
	matchers, err := parser.NewParser(parser.Options{}).ParseMetricSelector(f.Scope)
	known := map[string]string{}
	for _, m := range matchers {
		if m.Type == labels.MatchEqual {
			known[m.Name] = m.Value
		}
	}
	removes := func(label string) bool {
		return len(f.Metrics) == 0 || slices.ContainsFunc(f.Metrics, func(metric string) bool {
			known[series.NameLabel] = metric
			return e.removes(known, label)
		})
	}
	scopeGoes := err != nil && f.Scope != "" || removes(series.NameLabel) ||
		slices.ContainsFunc(matchers, func(m *labels.Matcher) bool { return removes(m.Name) })
	if removes("job") || e.removesAnyOf(map[string]string{"job": f.SourceJob}) {
		f.SourceJob = ""
	}
	if removes("namespace") || e.removesAnyOf(map[string]string{"namespace": f.SourceNamespace}) {
		f.SourceNamespace = ""
	}
	if removes(e.teamLabel) || e.removesTeam(f.Team) {
		f.Team = nil
	}
	f.Examples, f.Rule, f.Effect, f.Alternatives, f.AutopilotRule = nil, "", "", nil, ""
	f.Metrics = slices.DeleteFunc(slices.Clone(f.Metrics), e.renamed())
	if scopeGoes {
		f.Scope, f.Summary = "", fmt.Sprintf("An explosion of %s, from %s to %s series.",
			subjectOf(f.Labels, f.Metrics), terminal.Count(f.SeriesBefore), terminal.Count(f.PeakSeries))
	}
}

// liveFindings returns those that are not resolved, largest first.
func (ts *tenants) liveFindings(name string) (live []storedFinding) {
	ts.visit(name, func(t *tenant) {
		for _, f := range t.findings {
			if f.State != report.Resolved {
				live = append(live, *f)
			}
		}
	})
	slices.SortFunc(live, func(a, b storedFinding) int { return cmp.Or(b.SeriesNow-a.SeriesNow, cmp.Compare(a.ID, b.ID)) })
	return live
}

// PastFindings implements report.Past.
func (s *Store) PastFindings(q report.Query) (all []report.PastFinding) {
	var values [][]byte
	s.settled().read(scopeOf(q.Tenant), findingsBucket, func(_, value []byte) bool {
		seenAt, _ := undated(value)
		return !seenAt.Before(q.Start) && isOfTeam(value, q.Team)
	}, func(value []byte) { values = append(values, slices.Clone(value)) })
	// A value begins with the time at which the finding was last seen.
	slices.SortFunc(values, func(a, b []byte) int { return slices.Compare(b, a) })
	for i := 0; i < len(values) && len(all) < q.Limit; i++ {
		if f := decodeFinding(values[i]); q.End.IsZero() || !f.Since.After(q.End) {
			f.Plot = report.History{}
			all = append(all, f.PastFinding)
		}
	}
	return all
}

// PastFinding implements report.Past.
func (s *Store) PastFinding(tenant, id string) (found report.PastFinding, ok bool) {
	live := s.tenants.liveFindings(tenant)
	if i := slices.IndexFunc(live, func(f storedFinding) bool { return f.ID == id }); i >= 0 {
		found, ok = live[i].PastFinding, true
	} else {
		s.settled().read(scopeOf(tenant), findingsBucket, func(key, _ []byte) bool { return string(key) == id },
			func(value []byte) { found, ok = decodeFinding(value).PastFinding, true })
	}
	if ok && len(found.Plot.Times) == 0 {
		found.Plot = s.plotOf(tenant, found.Finding)
	}
	return found, ok
}
