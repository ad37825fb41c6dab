package usage

import (
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/model/relabel"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// effectOn returns what the rule may do to series that a selector matches. The set of
// labels that may change is exact for the names in asked, and else may be too large.
func (j *judge) effectOn(s Selector, asked []string) (drops bool, changed LabelSet) {
	switch {
	case j.rule.Fold:
		return false, LabelsNamed(j.rule.Labels...)
	case j.Drop || j.rule.Kind != policy.Rewrite:
		return true, changed
	case j.KeepLabels != nil:
		return false, LabelsNamed(j.KeepLabels...).Complement()
	}
	known := s.And(j.Match)
	changed = LabelsNamed(j.DropLabels...)
	for _, step := range j.Steps {
		known = known.Without(changed)
		switch step.Action {
		case relabel.Drop, relabel.Keep:
			some, all := stepMatches(step, known)
			drops = drops || step.Action == relabel.Drop && some || step.Action == relabel.Keep && !all
		case relabel.DropEqual, relabel.KeepEqual:
			drops = true
		case relabel.LabelDrop:
			changed = changed.Union(namesMatching(step.Regex, asked, true))
		case relabel.LabelKeep:
			changed = changed.Union(namesMatching(step.Regex, asked, false))
		default:
			if some, _ := stepMatches(step, known); some || step.Action != relabel.Replace {
				changed = changed.Union(targetsOf(step))
			}
		}
	}
	// A bucket or quantile that loses its bound is dropped.
	bucket := strings.HasSuffix(onlyName(s), series.BucketSuffix)
	return drops || bucket && !changed.AllBut && changed.Has(series.BucketLabel), changed
}

func onlyName(s Selector) string {
	names, _ := s.Values(series.NameLabel)
	if len(names) != 1 {
		return ""
	}
	return names[0]
}

func targetsOf(step *relabel.Config) LabelSet {
	if step.Action == relabel.LabelMap || strings.Contains(step.TargetLabel, "$") {
		return LabelsNamed(series.NameLabel).Complement()
	}
	return LabelsNamed(step.TargetLabel)
}

// namesMatching returns the label names that a regex matches, or with matching false the others.
func namesMatching(regex relabel.Regexp, asked []string, matching bool) LabelSet {
	if m, err := labels.NewFastRegexMatcher(regex.String()); err == nil && len(m.SetMatches()) > 0 {
		return LabelSet{AllBut: !matching, Names: LabelsNamed(m.SetMatches()...).Names}
	}
	spared := slices.DeleteFunc(append(slices.Clone(asked), series.NameLabel), func(name string) bool { return regex.MatchString(name) == matching })
	return LabelsNamed(spared...).Complement()
}

// maxTexts bounds the combinations of source values that are tried one by one.
const maxTexts = 1024

// stepMatches reports whether a step's regex may match the source labels of some series of a selector, and surely matches those of all.
func stepMatches(step *relabel.Config, s Selector) (some, all bool) {
	texts := []string{""}
	for i, label := range step.SourceLabels {
		if i > 0 {
			texts = extended(texts, []string{step.Separator})
		}
		values, ok := s.Values(string(label))
		if ok && len(texts)*len(values) <= maxTexts {
			texts = extended(texts, values)
			continue
		}
		if m, err := labels.NewMatcher(labels.MatchRegexp, string(label), step.Regex.String()); err == nil && len(step.SourceLabels) == 1 {
			return s.Overlaps(Selector{m}), s.Within(Selector{m})
		}
		return slices.ContainsFunc(texts, func(start string) bool { return mayStartWith(step.Regex.String(), start) }), false
	}
	return slices.ContainsFunc(texts, step.Regex.MatchString), !slices.ContainsFunc(texts, func(text string) bool { return !step.Regex.MatchString(text) })
}

func extended(starts, ends []string) (texts []string) {
	for _, start := range starts {
		for _, end := range ends {
			texts = append(texts, start+end)
		}
	}
	return texts
}

// mayStartWith reports whether a regex may match some text that has this start.
func mayStartWith(regex, start string) bool {
	parsed, err := syntax.Parse(regex, syntax.Perl|syntax.DotNL)
	if err != nil {
		return true
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return true
	}
	states := []uint32{uint32(program.Start)}
	for _, r := range start {
		var next []uint32
		visited := map[uint32]bool{}
		for i := 0; i < len(states); i++ {
			if visited[states[i]] {
				continue
			}
			visited[states[i]] = true
			switch inst := &program.Inst[states[i]]; inst.Op {
			case syntax.InstAlt, syntax.InstAltMatch:
				states = append(states, inst.Out, inst.Arg)
			case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
				states = append(states, inst.Out)
			case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
				if inst.MatchRune(r) {
					next = append(next, inst.Out)
				}
			}
		}
		states = next
	}
	return len(states) > 0
}
