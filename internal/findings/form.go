package findings

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

// learnForm notes the form of the exploding values, if all have one and the label also has healthy values.
// One of those may have been silent for so long that the tracker has forgotten it, and only its form can spare it.
func (f *finding) learnForm(group []*diagnosis) {
	if len(f.Labels) != 1 || f.OfTargets || f.Spares != suggest.SparesAll || series.IsBoundLabel(f.Labels[0]) ||
		!slices.ContainsFunc(valuesOf(f.Established, f.Labels[0]), isUsable) {
		return
	}
	var texts []string
	for _, d := range group {
		texts = append(texts, f.newValues(d)...)
	}
	texts = union(texts, nil)
	forms := slices.Sorted(maps.Keys(formsOf(texts)))
	if len(forms) == 0 {
		return
	}
	if f.Form = strings.ReplaceAll(suggest.AnyOf(forms), "0", "[[:xdigit:]]+"); slices.ContainsFunc(texts, f.lacksForm()) {
		f.Form = ""
	}
}

// checkForm gives the form up once the explosion has taken another too.
func (f *finding) checkForm(d *diagnosis) {
	if f.Form == "" {
		return
	}
	texts := f.newValues(d)
	unlike := len(texts) - len(slices.DeleteFunc(texts, f.lacksForm()))
	// In a flood the sample has few texts, so a tenth of them is enough too.
	if len(f.Labels) > 1 || unlike >= min(minSpread, max(len(texts)/10, 2*minGained)) {
		f.Form, f.widened, f.excused = "", d.at.tick, 0
	}
}

// newValues returns the blamed label's values within the scope that are not established, as far as their text is known.
func (f *finding) newValues(d *diagnosis) (texts []string) {
	l, isEstablished := d.label(f.Labels[0]), f.established(d)
	for _, i := range rowsOf(d.mayMatch(f.scope(d.at.teamLabel))) {
		if text, _ := valueAt(l, i); text != "" && !isEstablished[i] && d.sample.Series[i].Age <= ticksSince(f.Began, d.at.tick) {
			texts = append(texts, text)
		}
	}
	return union(texts, nil)
}

// lacksForm returns a test for the values that autopilot spares by their form.
func (f *finding) lacksForm() func(text string) bool {
	pattern, err := regexp.Compile("^(?:" + f.Form + ")$")
	return func(text string) bool {
		return f.Form != "" && err == nil && (!isUsable(text) || !pattern.MatchString(text))
	}
}
