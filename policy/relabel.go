package policy

import (
	"crypto/md5"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/relabel"
)

// maxLabelBytes is the longest label name or value that Prometheus can hold.
const maxLabelBytes = 1<<24 - 1

// step is one entry of relabel_configs. Prometheus's package validates it, but
// can only apply it to a whole label set and allocates each time. Here a step is
// a function of one text, the joined source values or a label's name, so that
// its outcome can be remembered for all the series that share that text.
type step struct {
	relabel.Config
	id uint64
	// onlyNames holds the label names that the regex of a labeldrop matches, if they can be listed.
	onlyNames []string
}

// outcome is what a step makes of a text.
type outcome struct {
	matched     bool
	name, value string
}

func (s *step) evaluate(text string) outcome {
	switch s.Action {
	case relabel.Replace:
		groups := s.Regex.FindStringSubmatchIndex(text)
		if groups == nil {
			return outcome{}
		}
		expand := func(template string) string {
			if !strings.Contains(template, "$") {
				return template
			}
			return string(s.Regex.ExpandString(nil, template, text, groups))
		}
		name := expand(s.TargetLabel)
		return outcome{matched: model.UTF8Validation.IsValidLabelName(name), name: name, value: expand(s.Replacement)}
	case relabel.Lowercase:
		return outcome{matched: true, name: s.TargetLabel, value: strings.ToLower(text)}
	case relabel.Uppercase:
		return outcome{matched: true, name: s.TargetLabel, value: strings.ToUpper(text)}
	case relabel.HashMod:
		sum := md5.Sum([]byte(text))
		shard := binary.BigEndian.Uint64(sum[8:]) % s.Modulus
		return outcome{matched: true, name: s.TargetLabel, value: strconv.FormatUint(shard, 10)}
	case relabel.LabelMap:
		if !s.Regex.MatchString(text) {
			return outcome{}
		}
		return outcome{matched: true, name: s.Regex.ReplaceAllString(text, s.Replacement)}
	default:
		return outcome{matched: s.Regex.MatchString(text)}
	}
}

// outcomeOf returns what s makes of p.text. The result borrows nothing.
func (p *Planner) outcomeOf(s *step) outcome {
	key := keyOf(s.id, p.text)
	if known := p.rules.memos.outcomes.get(key); known != nil {
		return *known
	}
	o := s.evaluate(string(p.text))
	if len(o.name)+len(o.value) <= maxMemoText {
		p.rules.memos.outcomes.offer(key, &p.misses, func() outcome { return o })
	}
	return o
}

// relabel applies a step to the editor's labels, and reports whether the series is kept.
func (p *Planner) relabel(s *step) (keep bool) {
	switch s.Action {
	case relabel.LabelMap, relabel.LabelDrop, relabel.LabelKeep:
		return p.relabelByName(s)
	}
	p.text = reuse(p.text)
	for i, name := range s.SourceLabels {
		if i > 0 {
			p.text = append(p.text, s.Separator...)
		}
		p.text = append(p.text, p.editor.labels.Get(string(name))...)
	}
	switch s.Action {
	case relabel.KeepEqual, relabel.DropEqual:
		equal := p.editor.labels.Get(s.TargetLabel) == string(p.text)
		return equal == (s.Action == relabel.KeepEqual)
	case relabel.Keep, relabel.Drop:
		return p.outcomeOf(s).matched == (s.Action == relabel.Keep)
	}
	o := p.outcomeOf(s)
	return !o.matched || p.setLabel(o.name, o.value)
}

func (p *Planner) relabelByName(s *step) (keep bool) {
	if s.onlyNames != nil {
		for _, name := range s.onlyNames {
			p.editor.set(name, "")
		}
		return true
	}
	for _, l := range p.editor.inVisitingOrder() {
		p.text = append(reuse(p.text), l.Name...)
		o := p.outcomeOf(s)
		if s.Action == relabel.LabelMap {
			if o.matched && !p.setLabel(o.name, l.Value) {
				return false
			}
		} else if o.matched == (s.Action == relabel.LabelDrop) {
			p.editor.set(l.Name, "")
		}
	}
	return true
}

// setLabel reports false for a label that is too long to store.
func (p *Planner) setLabel(name, value string) bool {
	if !slices.Contains(p.rules.replicaLabels, name) {
		p.editor.set(name, value)
	}
	return max(len(name), len(value)) <= maxLabelBytes
}

// reads reports whether the step can carry a label's value elsewhere.
func (s *step) reads(label string) bool {
	if s.Action == relabel.LabelMap {
		return s.Regex.MatchString(label)
	}
	return s.sets() && slices.Contains(s.SourceLabels, model.LabelName(label))
}

// sets reports whether the step can set a label.
func (s *step) sets() bool {
	switch s.Action {
	case relabel.Replace, relabel.Lowercase, relabel.Uppercase, relabel.HashMod, relabel.LabelMap:
		return true
	}
	return false
}

// maySet reports whether the step can set this label.
func (s *step) maySet(label string) bool {
	return s.sets() && (s.Action == relabel.LabelMap || s.TargetLabel == label || strings.Contains(s.TargetLabel, "$"))
}

// removes reports whether the step takes a label from every series.
func (s *step) removes(label string) bool {
	return s.Action == relabel.LabelDrop && s.Regex.MatchString(label) ||
		s.Action == relabel.LabelKeep && !s.Regex.MatchString(label)
}
