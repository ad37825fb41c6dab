package suggest

import (
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/series"
)

// MergedLabel keeps merged series apart from those that never had the blamed labels, or an id in their name.
const MergedLabel = "cardguard_merged"

// draft is a rules file, with the part of it that only merges.
type draft struct {
	file
	merging file
	after   int
	effects []string
}

func (d *draft) say(format string, args ...any) {
	d.effects = append(d.effects, message.NewPrinter(language.English).Sprintf(format, args...))
}

func (d draft) dropsData() bool {
	return len(d.Rewrites)+len(d.Limits) > len(d.merging.Rewrites)+len(d.merging.Limits)
}

func (d draft) suggestion() Suggestion {
	text := d.String()
	return Suggestion{
		Rule: text, SeriesAfter: d.after, Lossless: !d.dropsData(), Effect: strings.Join(d.effects, " "),
		Unattended: text, Merging: d.merging.String(),
	}
}

func (d draft) alternative(name string) report.Alternative {
	return report.Alternative{Name: name, Effect: strings.Join(d.effects, " "), Rule: d.String(), SeriesAfter: d.after}
}

// newRule returns a rule for some metrics within the scope. Only a draft's first has the bare name.
func (e Explosion) newRule(d *draft, suffix string, metrics []Metric, also ...string) rule {
	r := rule{Name: e.Name, Tenants: quoteAll(e.Tenants), Match: e.match(metrics, also...)}
	if len(d.Rewrites)+len(d.Limits) > 0 {
		r.Name += "-" + suffix
	}
	return r
}

func (e Explosion) match(metrics []Metric, also ...string) string {
	names := Matcher{Label: series.NameLabel}
	for _, m := range metrics {
		names.Values = append(names.Values, m.Name)
	}
	name := names.String()
	if e.Names != nil {
		name = Term(series.NameLabel, "=~", e.Names.Pattern)
	}
	return Selector(slices.Concat([]string{name}, Terms(e.Scope...), also)...)
}

func total(metrics []Metric, count func(Metric) int) (n int) {
	for _, m := range metrics {
		n += count(m)
	}
	return n
}

// cap is for an explosion with nothing to remove: it holds the series, or the names, at their old number.
func (e Explosion) cap() (d draft) {
	r := e.newRule(&d, "", e.Metrics)
	if e.Names != nil {
		r.Labels, r.MaxValues = []quoted{series.NameLabel}, max(e.OldValues, 1)
	} else {
		r.MaxSeries = max(total(e.Metrics, func(m Metric) int { return m.Before }), 1)
	}
	d.Limits = []rule{r}
	d.say("Refuses new series.")
	d.addFlowing(e)
	return d
}

// limitValues admits no new values of the blamed labels, and folds them where that keeps rates right.
func (e Explosion) limitValues() (d draft) {
	folded, refused := e.ofType(Mergeable), e.ofType(Gauge, Unknown, Quantiles)
	labels := slices.DeleteFunc(slices.Clone(e.Labels), e.isBound)
	if len(labels) == 0 || e.Names != nil {
		return e.cap()
	}
	if len(e.ofType(Quantiles)) > 0 {
		// A limit admits or refuses a summary whole.
		folded, refused = nil, e.Metrics
	}
	add := func(metrics []Metric, overflow string) {
		r := e.newRule(&d, "refuse", metrics)
		r.Labels, r.MaxValues, r.Overflow = quoteAll(labels), max(e.OldValues, 1), overflow
		d.Limits = append(d.Limits, r)
	}
	if len(folded) > 0 {
		add(folded, "fold")
		d.merging, d.after = d.file, total(folded, func(m Metric) int { return m.Merged })
		d.say("Adds up the series with new values of %s under __overflow__, so rates stay right.", InWords(labels))
	}
	if len(refused) > 0 {
		add(refused, "")
		d.say("Refuses the series%s with new values of %s.", e.of(refused), InWords(labels))
	}
	if e.OfTargets {
		d.say("That includes healthy targets that start meanwhile.")
	}
	d.addFlowing(e)
	return d
}

// addFlowing counts the series that a limit lets through.
func (d *draft) addFlowing(e Explosion) {
	stay := max(e.Flowing, total(e.Metrics, func(m Metric) int { return m.Before }))
	d.after += stay
	d.say("A limit cuts nothing off: about %d series that flow now will stay for as long as they are sent.", stay)
}

func (e Explosion) isBound(label string) bool {
	return slices.ContainsFunc(e.Metrics, func(m Metric) bool { return m.Bound == label })
}

// rewrite merges the exploding series of the mergeable metrics, and drops those of the others. Further terms narrow it.
func (e Explosion) rewrite(also ...string) (d draft) {
	merged, dropped := e.ofType(Mergeable), e.ofType(Gauge, Unknown, Quantiles)
	labels := slices.DeleteFunc(slices.Clone(e.Labels), e.isBound)
	d.after = total(e.Metrics, func(m Metric) int { return m.Spared })
	if len(labels) > 0 && len(merged) > 0 {
		d.Rewrites = []rule{e.merge(e.newRule(&d, "", merged, also...), labels)}
		d.merging, d.after = d.file, d.after+total(merged, func(m Metric) int { return m.Merged })
		d.say("Merges the exploding series%s, and loses only the detail in %s.", e.of(merged), InWords(labels))
	}
	if len(labels) > 0 && len(dropped) > 0 {
		r := e.newRule(&d, "drop", dropped, also...)
		r.Drop, r.Except = true, e.except(labels, "")
		d.Rewrites = append(d.Rewrites, r)
		if len(e.ofType(Quantiles)) == len(dropped) {
			d.say("Drops the exploding quantiles, which can't be merged.")
		} else {
			d.say("Drops the exploding series%s, since no one has said how to merge them.", e.of(dropped))
		}
	}
	for _, bound := range slices.DeleteFunc(slices.Clone(e.Labels), func(l string) bool { return !e.isBound(l) }) {
		r := e.newRule(&d, bound, e.Metrics, Term(bound, "!~", AnyOf(append(e.established(bound, ""), "+Inf"))))
		r.Drop = true
		d.Rewrites = append(slices.Clip(d.Rewrites), r)
		d.say("Drops the series with new values of %s, since adding them up would give wrong quantiles.", bound)
	}
	return d
}

// merge makes a rule remove labels, or the id from a name.
func (e Explosion) merge(r rule, labels []string) rule {
	r.Except = e.except(labels)
	switch {
	case e.Names != nil:
		r.Relabel = []relabel{{
			SourceLabels: []string{series.NameLabel}, Regex: quoted(e.Names.Pattern),
			TargetLabel: series.NameLabel, Replacement: literal(e.Names.NewName) + "${1}",
		}, {TargetLabel: MergedLabel, Replacement: series.NameLabel}}
	case !slices.ContainsFunc(labels, func(l string) bool { return !slices.Contains(e.established(l), "") }):
		// Some established series lack the labels, and the merged ones would be added to them.
		r.Relabel = []relabel{
			{Action: "labeldrop", Regex: quoted(AnyOf(labels))},
			{TargetLabel: MergedLabel, Replacement: literal(strings.Join(labels, ","))},
		}
	default:
		r.DropLabels = quoteAll(labels)
	}
	return r
}

// established returns a label's established values, and some more.
func (e Explosion) established(label string, more ...string) []string {
	values := slices.Clone(more)
	for _, m := range e.Established {
		if m.Label == label {
			values = append(values, m.Values...)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// except selects the series that have only established values, or one of more.
func (e Explosion) except(labels []string, more ...string) []string {
	var spared []Matcher
	if e.Names != nil {
		spared = []Matcher{{series.NameLabel, e.Names.Spared}}
	} else {
		for _, label := range labels {
			spared = append(spared, Matcher{label, e.established(label, more...)})
		}
	}
	if terms := Terms(spared...); len(terms) == len(spared) {
		return []string{Selector(terms...)}
	}
	return nil
}

// mergeAs is the rewrite for someone who knows how the metrics of unknown type combine.
func (e Explosion) mergeAs(as string) draft {
	unknown := e.ofType(Gauge, Unknown)
	entry := mergeEntry{Match: e.match(unknown), As: as}
	if e.Names != nil {
		entry.Match = Selector(Term(series.NameLabel, "=~", AnyOf([]string{e.Names.NewName})+".*"))
	}
	e.Metrics = slices.Clone(e.Metrics)
	for i, m := range e.Metrics {
		if m.Type != Quantiles {
			e.Metrics[i].Type = Mergeable
		}
	}
	d := e.rewrite()
	d.Merges = []mergeEntry{entry}
	d.say("%s", map[string]string{
		"counter": "Right only if the values never fall, except when their source restarts.",
		"sum":     "Adds the values up: right for amounts, such as bytes or open connections.",
		"max":     "Keeps the highest value: right for ages, peaks, ratios and flags.",
	}[as])
	return d
}

// of names some of the metrics, unless they are all.
func (e Explosion) of(metrics []Metric) string {
	if len(metrics) == len(e.Metrics) {
		return ""
	}
	names := make([]string, len(metrics))
	for i, m := range metrics {
		names[i] = m.Name
	}
	return " of " + InWords(names)
}
