package findings

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/heavyhitters"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

const (
	jobLabel       = "job"
	namespaceLabel = "namespace"

	// A scope names up to maxSources jobs, namespaces or teams, and maxMatcherValues values of any other label.
	maxMatcherValues, maxSources = 3, 24
	// minSpread is how many values a further job must gain to be part of an explosion. A new service has fewer routes.
	minSpread = 50
)

var (
	// shortLived matches the labels whose values a deploy may replace.
	shortLived = regexp.MustCompile(`(?i)(^|[_.])(instance|pod|node|nodename|host|hostname|ip|uid|id|hash|revision|version|image|replica|replicaset|commit|sha)($|[_.])`)
	// workloadLabel matches the target labels that tell services apart within one job, and outlast a deploy.
	workloadLabel = regexp.MustCompile(`(?i)(^|[_.])(app|application|service|component|container|deployment|cluster|env|environment)(_?name)?$|^app_kubernetes_io_name$`)
)

// A matcher of a scope has no values while their text is unknown.
type matcher = suggest.Matcher

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

func (at moment) maxValuesOf(label string) int {
	if slices.Contains(at.sourceLabels(), label) {
		return maxSources
	}
	return maxMatcherValues
}

// isUsable reports whether a value can stand in a selector: it is neither hidden nor cut short.
func isUsable(text string) bool { return text != "" && len(text) <= cardinality.MaxText }

// sharedValues returns the few values of a label that the explosion's series
// have, or nil. It overlooks as many others as would hardly show after a fix.
// known is false if their text is missing, as it is for the series that a rewrite drops.
func (d *diagnosis) sharedValues(name string) (values []string, known bool) {
	l := d.label(name)
	if l == nil {
		return nil, true
	}
	top, rest := heavyhitters.NewTopK(d.at.maxValuesOf(name), heavyhitters.Accuracy{Epsilon: 0.005, Delta: 0.02}, 0), 0
	isHealthy := d.healthyValues(l)
	for i, s := range d.sample.Series {
		if code := l.Codes[i]; d.guilty[i] && !isHealthy[code] {
			top.Add(string([]byte{byte(code), byte(code >> 8)}), uint64(s.Weight))
			rest += s.Weight
		}
	}
	overlooked := min(rest/50, d.trend.before/10)
	for _, item := range top.Top() {
		code := int(item.Key[0]) | int(item.Key[1])<<8
		if values != nil && rest <= overlooked {
			break
		} else if code == 0 {
			return nil, true
		}
		values, rest = append(values, l.Texts[code]), rest-int(item.Count)
	}
	switch {
	case rest > overlooked || values == nil:
		return nil, true
	case slices.ContainsFunc(values, func(text string) bool { return !isUsable(text) }):
		return nil, false
	}
	return union(values, nil), true
}

// healthyValues marks the values of a label whose series are new, but gain no values of the
// culprits as the explosion does. They are those of a new service, or of one that was deployed.
func (d *diagnosis) healthyValues(l *cardinality.SampledLabel) map[uint16]bool {
	const maxCodes = 64
	// For each code, the oldest series of each of its culprits' values.
	firsts, key, guilty := map[uint16]map[uint32]int{}, d.keyOf(d.labels()), rowsOf(d.guilty)
	if len(d.culprits) == 0 || !slices.ContainsFunc(guilty, func(i int) bool { return l.Codes[i] != l.Codes[guilty[0]] }) {
		return nil
	}
	for _, i := range guilty {
		code := l.Codes[i]
		if firsts[code] == nil {
			firsts[code] = map[uint32]int{}
		}
		if len(firsts) > maxCodes {
			return nil
		}
		if first, isMet := firsts[code][key(i)]; !isMet || d.sample.Series[i].Age > d.sample.Series[first].Age {
			firsts[code][key(i)] = i
		}
	}
	textsOf := func(code uint16) (texts []string) {
		for _, i := range slices.Sorted(maps.Values(firsts[code])) {
			if text, _ := valueAt(d.culprits[0].SampledLabel, i); text != "" && len(texts) < 2*minSpread {
				texts = append(texts, text)
			}
		}
		return texts
	}
	largest := slices.MaxFunc(slices.Sorted(maps.Keys(firsts)), func(a, b uint16) int { return len(firsts[a]) - len(firsts[b]) })
	form, isHealthy, balance := formsOf(textsOf(largest)), map[uint16]bool{}, 0
	for code, rows := range firsts {
		var gains births
		for _, i := range rows {
			gains = append(gains, make(births, max(d.sample.Series[i].Age+1-len(gains), 0))...)
			gains[d.sample.Series[i].Age]++
		}
		first, texts := len(gains)-1, textsOf(code)
		isStep := gains.sum(0, first-scrapeGap)*10 <= len(rows)
		switch all := len(texts); {
		case form == nil:
			isHealthy[code] = isStep
		case 2*len(slices.DeleteFunc(texts, form.fits)) > all:
			isHealthy[code] = isStep || len(rows) < minSpread
		default:
			// They look like the explosion's, so their next scrape has to be overdue.
			isHealthy[code] = isStep && first > 2*scrapeGap && len(rows) >= 3*minGained
		}
		if balance += len(rows); isHealthy[code] {
			balance -= 2 * len(rows)
		}
	}
	// If most values came in steps, then so does the explosion.
	if balance <= 0 {
		return nil
	}
	return isHealthy
}

// mayMatch is like selects, but also marks the series whose values are hidden.
func (d *diagnosis) mayMatch(matchers []matcher) []bool { return d.matching(matchers, true) }

// selects marks the series of the sample that pass every matcher that has values.
func (d *diagnosis) selects(matchers ...matcher) []bool { return d.matching(matchers, false) }

func (d *diagnosis) matching(matchers []matcher, ifHidden bool) []bool {
	selected := slices.Repeat([]bool{true}, len(d.sample.Series))
	for _, m := range matchers {
		if len(m.Values) == 0 {
			continue
		}
		l := d.label(m.Label)
		for i := range selected {
			text, ok := valueAt(l, i)
			selected[i] = selected[i] && (ok && slices.Contains(m.Values, text) || !ok && ifHidden)
		}
	}
	return selected
}

// scopeOf returns what the explosion's series have in common, and sets them
// apart from other series of their metrics or says where they come from.
func scopeOf(group []*diagnosis, culprits []string) (scope []matcher) {
	for _, l := range group[0].sample.Labels {
		if l.Name != series.NameLabel && !slices.Contains(culprits, l.Name) && !series.IsBoundLabel(l.Name) {
			scope = append(scope, matcher{Label: l.Name})
		}
	}
	for _, d := range group {
		scope = widen(scope, d)
	}
	isSource := func(m matcher) bool { return slices.Contains(group[0].at.sourceLabels(), m.Label) }
	source := slices.DeleteFunc(slices.Clone(scope), func(m matcher) bool { return !isSource(m) })
	return slices.DeleteFunc(scope, func(m matcher) bool {
		if len(m.Values) == 0 || isSource(m) {
			return false
		}
		isNeeded, isOnUp, ofTargets := false, slices.Contains((&diagnosis{sample: group[0].at.up()}).selects(m), true), true
		for _, d := range group {
			rows, selected := rowsOf(d.selects(source...)), d.selects(m)
			isNeeded = isNeeded || slices.ContainsFunc(rows, func(i int) bool { return !selected[i] })
			ofTargets = ofTargets && d.goesByTarget(m.Label, rows)
		}
		// A deploy may change any label of a target, such as its commit.
		return !isNeeded || (isOnUp || ofTargets) && !workloadLabel.MatchString(m.Label)
	})
}

// goesByTarget is true if some series have one value of a label for each target.
func (d *diagnosis) goesByTarget(name string, rows []int) bool {
	l, target, values := d.label(name), d.keyOf([]string{"instance", "pod"}), map[uint32]uint16{}
	for _, i := range rows {
		if l == nil || l.Codes[i] == 0 || target(i) == 0 || cmp.Or(values[target(i)], l.Codes[i]) != l.Codes[i] {
			return false
		}
		values[target(i)] = l.Codes[i]
	}
	return true
}

// widen returns a scope that also holds the explosion in d. A scope never
// narrows, since the series that it was told apart from may be gone by now.
func widen(scope []matcher, d *diagnosis) (wider []matcher) {
	for _, m := range scope {
		if shortLived.MatchString(m.Label) && m.Label != d.at.teamLabel {
			continue
		}
		values, known := d.sharedValues(m.Label)
		m.Values = union(m.Values, values)
		if !known || values != nil && len(m.Values) <= d.at.maxValuesOf(m.Label) {
			wider = append(wider, m)
		}
	}
	return wider
}

func valuesOf(matchers []matcher, label string) []string {
	if i := slices.IndexFunc(matchers, func(m matcher) bool { return m.Label == label }); i >= 0 {
		return matchers[i].Values
	}
	return nil
}
