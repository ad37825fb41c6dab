package findings

import (
	"maps"
	"slices"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

const (
	// maxProbes is how many series of a metric are tried on the rules.
	maxProbes = 16
	// This many new values are an explosion's, whatever they look like.
	manyValues = 80
)

// exploding returns the series of a member's sample that the rule is meant for, and all within the scope.
func (f *finding) exploding(d *diagnosis) (rows, inScope []int) {
	inScope = rowsOf(d.mayMatch(f.scope(d.at.teamLabel)))
	// A rewrite that hides the scope drops the explosion, so the series that show are others.
	if slices.ContainsFunc(f.Scope, func(m matcher) bool { return len(m.Values) == 0 }) {
		inScope = slices.DeleteFunc(inScope, func(i int) bool { return f.isShown(d, i) })
	}
	isEstablished, lacksForm := f.established(d), f.lacksForm()
	for _, i := range inScope {
		isBlamed := func(name string) bool {
			text, ok := valueAt(d.label(name), i)
			return text != "" && !lacksForm(text) || !ok
		}
		if !isEstablished[i] && d.sample.Series[i].Age <= ticksSince(f.Began, d.at.tick) && (len(f.Labels) == 0 || slices.ContainsFunc(f.Labels, isBlamed)) {
			rows = append(rows, i)
		}
	}
	return rows, inScope
}

// isShown is false if the text of a series' blamed values is missing.
func (f *finding) isShown(d *diagnosis, i int) bool {
	return len(f.Labels) == 0 || slices.ContainsFunc(f.Labels, func(name string) bool { _, ok := valueAt(d.label(name), i); return ok })
}

// established marks the series that the rule spares by their values.
func (f *finding) established(d *diagnosis) []bool {
	if len(f.Established) == 0 || slices.ContainsFunc(f.Established, func(m matcher) bool { return len(m.Values) == 0 }) {
		return make([]bool, len(d.sample.Series))
	}
	return d.selects(f.Established...)
}

// probes returns a few series of all ages. It leaves out those that a rewrite hides.
func (f *finding) probes(d *diagnosis, rows []int) (probes []series.Labels) {
	rows = slices.DeleteFunc(slices.Clone(rows), func(i int) bool { return !f.isShown(d, i) })
	for n := range min(len(rows), maxProbes) {
		// The golden ratio keeps the choice from falling in step with the targets.
		labels := d.labelsAt(rows[(len(rows)-1+n*(len(rows)*618/1000+1))%len(rows)])
		labels[series.NameLabel] = d.metric
		probes = append(probes, sorted(labels))
	}
	return probes
}

// unseen returns a series like another, whose blamed labels have new values.
func (f *finding) unseen(known series.Labels, suffix string) series.Labels {
	unseen := slices.Clone(known)
	for i, l := range unseen {
		if !slices.Contains(f.Labels, l.Name) && (len(f.Labels) > 0 || i < len(unseen)-1) {
			continue
		}
		at := len(l.Value)
		if id := number.FindStringIndex(l.Value); id != nil && f.Form != "" {
			at = id[1] // where it keeps the form
		}
		unseen[i].Value = l.Value[:at] + suffix + l.Value[at:]
	}
	return unseen
}

// isStopped is true if the explosion can add no forwarded series: the rules drop or refuse its new values, or make them one.
// The series that a rewrite hides can't be tried on the rules, and count as ifHidden.
func (f *finding) isStopped(p Pipeline, at moment, ifHidden bool) bool {
	if f.Names != nil || !at.hasTexts {
		return false
	}
	passes := func(known series.Labels) bool {
		return p.ForwardedAs(f.unseen(known, "000001")) != p.ForwardedAs(f.unseen(known, "000002"))
	}
	for metric := range f.Members {
		d := at.look(metric)
		rows, _ := f.exploding(d)
		if probes := f.probes(d, rows); metric != "up" && (slices.ContainsFunc(probes, passes) || len(probes) == 0 && len(rows) > 0 && !ifHidden) {
			return false
		}
	}
	return true
}

// isSaving is true while the explosion's own series are offered, and rules keep them from the storage.
// The rule also takes in what a fixed source sends in their place, such as a route's template, but that is no explosion.
func (f *finding) isSaving(now counts, p Pipeline, at moment) bool {
	before := f.before()
	if f.Names != nil || len(f.Labels) == 0 {
		return now.savesSome() && (now.offered-before)*4 > before
	}
	form, isLarge := f.form(), now.offered > 2*before
	for metric, m := range f.Members {
		d := at.look(metric)
		rows, inScope := f.exploding(d)
		alike := slices.DeleteFunc(slices.Clone(rows), func(i int) bool { return !f.fits(form, d, i) })
		switch ids, usual := d.combinations(f.Labels, alike), m.OldValues*5/4; {
		case d.combinations(f.Labels, inScope) >= usual+manyValues:
		case ids >= minGained && (isLarge || ids >= usual+minGained):
		case isLarge && d.combinations(f.Labels, rows) >= max(m.Values/4, minGained):
		default:
			continue
		}
		// Beside a large neighbour, the saving is lost in the error of the counts.
		probes := f.probes(d, rows)
		isHidden := len(rows) > 0 && len(probes) == 0 && f.State == report.Contained
		if now.savesSome() || isHidden || slices.ContainsFunc(probes, func(ls series.Labels) bool { return p.RuleFor(ls) != "" }) {
			return true
		}
	}
	return false
}

// form returns what the explosion's values look like, or nil.
func (f *finding) form() (all forms) {
	for _, name := range f.Labels {
		if form := formsOf(f.Examples[name]); all == nil {
			all = form
		} else {
			maps.Copy(all, form)
		}
	}
	return all
}

// fits is true if a series has a blamed value that shows some form.
func (f *finding) fits(form forms, d *diagnosis, i int) bool {
	return slices.ContainsFunc(f.Labels, func(name string) bool {
		text, ok := valueAt(d.label(name), i)
		return ok && form != nil && form.fits(text)
	})
}

// heldBy asks which rules stop one of the explosion's series, and a new one like it.
func (f *finding) heldBy(p Pipeline) (rules []string) {
	for _, metric := range f.metrics()[:min(len(f.metrics()), maxExamples)] {
		known := f.probe(metric)
		rules = union(rules, []string{p.RuleFor(known), p.RuleFor(f.unseen(known, "0"))})
	}
	if rules = slices.DeleteFunc(rules, func(name string) bool { return name == "" }); len(rules) == 0 && f.HiddenBy != "" {
		return []string{f.HiddenBy}
	}
	return rules
}
