package teams

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// Observe notes the series of a write that were dropped or refused. It reads the labels of a few, as examples.
func (l *LeftOut) Observe(b *admission.Batch) {
	isLeftOut := func(m *admission.Miss) bool {
		class := b.Classes[m.Entry]
		return class.Action == admission.Drop && !m.Counted && class != admission.Relayed
	}
	first := 0
	for first < len(b.Misses) && !isLeftOut(&b.Misses[first]) {
		first++
	}
	if first == len(b.Misses) {
		return
	}
	notes := l.Notes()
	defer notes.Done()
	for i := range b.Misses[first:] {
		m := &b.Misses[first+i]
		class := b.Classes[m.Entry]
		if !isLeftOut(m) {
			continue
		}
		key := class.TeamKey()
		recent := &notes.byKey[key%uint64(len(notes.byKey))]
		if recent.key != key || recent.team == nil {
			recent.key, recent.team = key, notes.teamOf(class.Team())
		}
		if recent.team.passesOver(m.ID) {
			continue
		}
		cause := Cause{Team: class.Team(), Metric: class.Metric(), Rule: class.Rule, Refused: class.Refused}
		if !notes.Add(m.ID, cause) || class.AllHidden || cause.Metric == "" {
			continue
		}
		if ls, err := b.Labels(nil, m.Entry); err == nil {
			ls = slices.DeleteFunc(ls, func(l series.Label) bool { return l.Name == series.NameLabel || slices.Contains(class.Hidden, l.Name) })
			notes.Example(m.ID, append(ls, series.Label{Name: series.NameLabel, Value: cause.Metric}))
		}
	}
}

// Rates holds the samples a tick that one guard gets of each team. It names no team, so that it can go to Valkey.
type Rates map[uint64]float64

// Tenant adds up a tenant's teams from their parts.
type Tenant struct {
	Admitted *admission.Controller
	LeftOut  *LeftOut
	Tick     time.Duration
	// Withheld counts for each metric the series of a team that have a place, but that merging leaves out.
	Withheld func(team string) map[string]int
	// Elsewhere holds the rates of the other guards.
	Elsewhere []Rates
}

// RatesOf returns this guard's rates, for the others.
func RatesOf(admitted *admission.Controller) Rates {
	rates := Rates{}
	for _, u := range admitted.Teams() {
		if u.SamplesPerTick > 0 && len(rates) < maxTeams {
			rates[hash(u.Name)] = u.SamplesPerTick
		}
	}
	return rates
}

// All returns every team, largest first.
func (t Tenant) All() []report.Team {
	usages := t.Admitted.Teams()
	names := make([]string, len(usages))
	for i, u := range usages {
		names[i] = u.Name
	}
	leftOut, all := t.LeftOut.ByTeam(names), make([]report.Team, 0, len(usages))
	add := func(u admission.Usage) {
		c := leftOut[u.Name]
		delete(leftOut, u.Name)
		for _, rates := range t.Elsewhere {
			u.SamplesPerTick += rates[hash(u.Name)]
		}
		if offered := max(u.Held+c.Dropped+c.Refused, u.Forwarded); offered > 0 {
			for _, withheld := range t.Withheld(u.Name) {
				u.Forwarded = max(0, u.Forwarded-withheld)
			}
			all = append(all, report.Team{
				Team: u.Name, OfferedSeries: offered, ForwardedSeries: u.Forwarded, RefusedSeries: c.Refused,
				SamplesPerSecond: u.SamplesPerTick / t.Tick.Seconds(),
			})
		}
	}
	for _, u := range usages {
		add(u)
	}
	for name := range leftOut {
		add(admission.Usage{Name: name})
	}
	_ = Sort(all, "") // fails only for an unknown order
	return all
}

// Metrics returns the metrics of each of these teams, largest first.
func (t Tenant) Metrics(of []report.Team) map[string][]report.Metric {
	names := make([]string, len(of))
	for i, team := range of {
		names[i] = team.Team
	}
	usages, all := t.Admitted.TeamMetrics(names), map[string][]report.Metric{}
	for _, team := range of {
		byName, withheld := make(map[string]report.Metric, len(usages[team.Team])), t.Withheld(team.Team)
		for _, u := range usages[team.Team] {
			forwarded := max(0, u.Forwarded-withheld[u.Name])
			byName[u.Name] = report.Metric{OfferedSeries: max(u.Held, u.Forwarded), ForwardedSeries: forwarded, SamplesPerSecond: u.SamplesPerTick / t.Tick.Seconds()}
		}
		leftOut, _ := t.LeftOut.OfTeam(team.Team)
		for name, c := range leftOut {
			m := byName[name]
			m.OfferedSeries += c.Dropped + c.Refused
			byName[name] = m
		}
		maps.DeleteFunc(byName, func(name string, m report.Metric) bool { return name == "" || m.OfferedSeries == 0 })
		all[team.Team] = slices.Grow(all[team.Team], len(byName))
		for name, m := range byName {
			// Guards tell each other only the samples of whole teams.
			if m.Name = name; len(t.Elsewhere) > 0 {
				m.SamplesPerSecond = team.SamplesPerSecond * float64(m.OfferedSeries) / float64(max(team.OfferedSeries, m.OfferedSeries))
			}
			all[team.Team] = append(all[team.Team], m)
		}
		slices.SortFunc(all[team.Team], func(a, b report.Metric) int {
			return cmp.Or(b.OfferedSeries-a.OfferedSeries, strings.Compare(a.Name, b.Name))
		})
	}
	return all
}

// Narrow turns a tenant's report, which has the team's budgets and all findings, into the team's.
func (t Tenant) Narrow(r *report.Report, q report.Query) {
	all, team := t.All(), report.Team{Team: *q.Team}
	if i := slices.IndexFunc(all, func(t report.Team) bool { return t.Team == *q.Team }); i >= 0 {
		team = all[i]
	}
	r.Team, r.OfferedSeries, r.ForwardedSeries = q.Team, team.OfferedSeries, team.ForwardedSeries
	r.RefusedSeries, r.SamplesPerSecond, r.SavedByDryRuns = team.RefusedSeries, team.SamplesPerSecond, 0
	_, r.Refusals = t.LeftOut.OfTeam(team.Team)

	finds := report.Searcher(q.Search)
	r.Metrics = slices.DeleteFunc(t.Metrics([]report.Team{team})[team.Team], func(m report.Metric) bool { return !finds(m.Name) })
	r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f report.Finding) bool { return f.Team == nil || *f.Team != team.Team })
	// What a rule has done in all is not the team's.
	rules := r.Rules
	r.Rules = nil
	for _, rule := range rules {
		if len(rule.Budgets) > 0 {
			own := report.Rule{Name: rule.Name, Kind: rule.Kind, DryRun: rule.DryRun, Notes: rule.Notes, Budgets: rule.Budgets}
			for _, b := range rule.Budgets {
				own.SeriesSaved, own.DroppedSamples = own.SeriesSaved+b.Refused, own.DroppedSamples+b.RefusedSamples
				if rule.Kind == report.SeriesLimit {
					own.MatchedSeries += b.Used
				}
			}
			r.Rules = append(r.Rules, own)
		}
	}
}
