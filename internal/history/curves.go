package history

import (
	"cmp"
	"slices"

	"github.com/cardguard/cardguard/internal/report"
)

// History implements report.Past.
func (s *Store) History(q report.Query) report.History {
	total, metrics := key{}, key{kind: kindMetric}
	if q.Team != nil {
		total, metrics = teamKey(*q.Team), key{kind: kindTeamMetric, team: teamHash(*q.Team)}
	}
	p := s.span(q.Tenant, q.Start, q.End, func(k key) bool {
		return k.kind != kindTeamMetric || k.kind == metrics.kind && k.team == metrics.team
	})
	h := p.plot(total)
	h.Metrics, h.GrownMetrics = p.ranked(metrics.kind, q.Limit, report.Searcher(q.Search))
	if q.Team == nil {
		h.Teams, h.GrownTeams = p.ranked(kindTeam, q.Limit, func(string) bool { return true })
	}
	for _, f := range s.tenants.liveFindings(q.Tenant) {
		if len(h.Findings) < q.Limit && (q.Team == nil || f.TeamHash == teamHash(*q.Team)) {
			h.Findings = append(h.Findings, p.findingCurve(f.Finding))
		}
	}
	return h
}

// plot returns a history with nothing but its total.
func (p *span) plot(total key) report.History {
	h := report.History{Total: p.curve("", total)}
	for i, m := range p.moments {
		h.Times = append(h.Times, m.time)
		// Each of two points may lie anywhere in its step.
		if i > 0 && m.time.Sub(p.moments[i-1].time) > 3*max(m.step, p.moments[i-1].step) {
			h.Gaps = append(h.Gaps, i-1)
		}
	}
	return h
}

// curve adds up counts.
func (p *span) curve(name string, keys ...key) report.Curve {
	c := report.Curve{Name: name, Offered: make([]int, len(p.moments)), Forwarded: make([]int, len(p.moments))}
	for _, k := range keys {
		t, now := p.traces[k], count{}
		for i := range p.moments {
			for len(t) > 0 && t[0].point <= i {
				now, t = t[0].count, t[1:]
			}
			c.Offered[i] += now.offered
			c.Forwarded[i] += now.forwarded
		}
	}
	return c
}

// memberKeys returns the counts that stand in for a finding's own before it opened.
func memberKeys(f report.Finding) (ofTeam, ofTenant []key) {
	for _, metric := range f.Metrics {
		if ofTenant = append(ofTenant, metricKey(metric)); f.Team != nil {
			ofTeam = append(ofTeam, teamMetricKey(*f.Team, metric))
		}
	}
	return ofTeam, ofTenant
}

func (p *span) findingCurve(f report.Finding) report.Curve {
	ofTeam, ofTenant := memberKeys(f)
	c, members := p.curve(f.ID, findingKey(f.ID)), p.curve("", ofTenant...)
	if slices.ContainsFunc(ofTeam, func(k key) bool { return len(p.traces[k]) > 0 }) {
		members = p.curve("", ofTeam...)
	}
	for i := range c.Offered {
		if c.Offered[i] == 0 {
			c.Offered[i], c.Forwarded[i] = members.Offered[i], members.Forwarded[i]
		}
	}
	return c
}

// ranked returns the curves of the largest and then of the fastest-growing, and the greatest gains.
func (p *span) ranked(of kind, limit int, matches func(string) bool) (curves []report.Curve, grown []report.Change) {
	type item struct {
		key key
		report.Change
		peak int
	}
	var all []item
	unlisted := 0
	if others, ok := othersOf[of]; ok {
		unlisted = p.traces[key{kind: others}].at(0).offered
	}
	for k, t := range p.traces {
		n, named := p.names[k.name]
		if k.kind != of || !named || len(t) == 0 || !matches(n.text) {
			continue
		}
		c := report.Change{Name: n.text, Before: t.at(0).offered, After: t.last().offered}
		if c.Before == 0 && unlisted > 0 {
			c.Before, c.AtMost = unlisted, true
		}
		all = append(all, item{k, c, t.peak()})
	}
	slices.SortFunc(all, func(a, b item) int { return cmp.Or(b.peak-a.peak, cmp.Compare(a.Name, b.Name)) })
	drawn := map[key]bool{}
	draw := func(it item) {
		if !drawn[it.key] {
			drawn[it.key], curves = true, append(curves, p.curve(it.Name, it.key))
		}
	}
	for _, it := range all[:min(len(all), limit)] {
		draw(it)
	}
	all = slices.DeleteFunc(all, func(it item) bool {
		// Only a team's largest metrics are recorded, so one that appears may have been there all along.
		mayBeOld := of == kindTeamMetric && it.Before == 0 && !p.isNew(it.key)
		withinError := it.Gain()*100 <= it.After
		return mayBeOld || withinError
	})
	slices.SortStableFunc(all, func(a, b item) int { return b.Gain() - a.Gain() })
	for _, it := range all[:min(len(all), limit)] {
		draw(it)
		grown = append(grown, it.Change)
	}
	return curves, grown
}

// isNew reports whether a team's metric is sure to have had no series at the first point.
func (p *span) isNew(k key) bool {
	return p.traces[key{kind: kindOtherMetric}].at(0).offered == 0 && p.traces[key{kind: kindMetric, name: k.name}].at(0).offered == 0
}
