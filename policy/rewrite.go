package policy

import (
	"slices"

	"github.com/cardguard/cardguard/series"
)

// effect is what one rewrite does to one series.
type effect uint8

const (
	unchanged effect = iota
	changed
	dropped
)

// rewrite applies the rewrites to plan.Labels.
func (p *Planner) rewrite(plan *Plan) {
	offered := plan.Labels
	plan.DroppedBy = p.applyLive(plan, p.shortlistFor(plan.metric, &plan.Part).rewrites, false, func(rule *Rule, e effect, result series.Labels) {
		if p.isDry(rule) {
			plan.DryRuns = append(plan.DryRuns, DryRun{Rule: rule, Dropped: e == dropped, Labels: result})
			return
		}
		plan.Rewrites, plan.Results = append(plan.Rewrites, rule), append(plan.Results, result)
		if !rule.Suggested {
			plan.hide(offered, result)
		}
	})
	if plan.DroppedBy == nil && len(plan.DryRuns) > 0 {
		p.finishDryRuns(plan)
	}
	p.editor.release()
}

// applyLive takes plan.Labels through the live ones among rewrites, and returns
// the one that drops it, if any does. note, if not nil, hears of each change
// before it is made, and of what the dry runs would do. boundKept says that an
// earlier rewrite may have copied le or quantile to another label.
func (p *Planner) applyLive(plan *Plan, rewrites []candidate, boundKept bool, note func(*Rule, effect, series.Labels)) (droppedBy *Rule) {
	for len(rewrites) > 0 {
		rule, covered := rewrites[0].Rule, rewrites[0].covers(plan.Labels)
		rewrites = rewrites[1:]
		if !covered || p.isDry(rule) && note == nil {
			continue
		}
		var result series.Labels
		e := p.try(rule, plan, boundKept)
		switch {
		case e == unchanged:
			continue
		case e == changed:
			result = plan.keep(p.editor.labels)
		case !p.isDry(rule):
			return rule
		}
		if note != nil {
			note(rule, e, result)
		}
		if p.isDry(rule) {
			continue
		}
		boundKept = boundKept || rule.readsBound
		metric, kind := plan.metric, plan.Part.Kind
		plan.setLabels(result)
		if plan.metric != metric || plan.Part.Kind != kind {
			rewrites = after(p.shortlistFor(plan.metric, &plan.Part).rewrites, rule)
		}
	}
	return nil
}

// finishDryRuns takes each dry run's result through the live rewrites after it,
// since those decide how much it would really save.
func (p *Planner) finishDryRuns(plan *Plan) {
	live := plan.Labels
	boundKept := slices.ContainsFunc(plan.Rewrites, func(r *Rule) bool { return r.readsBound })
	for i := range plan.DryRuns {
		dry := &plan.DryRuns[i]
		if dry.Dropped {
			continue
		}
		plan.setLabels(dry.Labels)
		later := after(p.shortlistFor(plan.metric, &plan.Part).rewrites, dry.Rule)
		if p.applyLive(plan, later, boundKept || dry.Rule.readsBound, nil) != nil {
			dry.Dropped, dry.Labels = true, nil
		} else {
			dry.Labels = plan.Labels
		}
	}
	plan.setLabels(live)
}

// try applies one rewrite to plan.Labels, and leaves a changed series in the editor.
func (p *Planner) try(rule *Rule, plan *Plan, boundKept bool) effect {
	if rule.drop {
		return dropped
	}
	ed := &p.editor
	ed.start(plan.Labels, plan.clusterLabel)
	if rule.keepLabels != nil {
		ed.keepOnly(rule.keepLabels)
	}
	for _, name := range rule.dropLabels {
		ed.set(name, "")
	}
	for _, s := range rule.steps {
		if !p.relabel(s) {
			return dropped
		}
	}
	if !ed.differsFrom(plan.Labels) {
		return unchanged
	}
	// The empty name sorts first.
	storable := ed.labels.Metric() != "" && ed.labels[0].Name != ""
	if storable && (boundKept || rule.readsBound || !losesBound(plan.Part, ed.labels)) {
		return changed
	}
	if rule.Suggested && !p.rules.AutopilotMayDrop() {
		return unchanged
	}
	return dropped
}

// losesBound reports whether a bucket or quantile can no longer be told from its
// siblings. Their sum would be a number without meaning.
func losesBound(was series.Part, now series.Labels) bool {
	return was.BoundLabel != "" && now.Get(was.BoundLabel) == ""
}

// hide notes the offered labels that are about to lose their values.
func (plan *Plan) hide(offered, result series.Labels) {
	for _, l := range offered {
		for len(result) > 0 && result[0].Name != l.Name && result[0].Name < l.Name {
			result = result[1:]
		}
		if len(result) > 0 && result[0].Name == l.Name && result[0].Value == l.Value {
			result = result[1:]
		} else if !slices.Contains(plan.Hidden, l.Name) {
			plan.Hidden = append(plan.Hidden, l.Name)
		}
	}
}
