package policy

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/relabel"

	"github.com/cardguard/cardguard/series"
)

var (
	relabelActions = []string{
		"replace", "keep", "drop", "keepequal", "dropequal", "hashmod",
		"labelmap", "labeldrop", "labelkeep", "lowercase", "uppercase",
	}
	// plainNames matches a regex that is just a few names, such as pod|uid.
	plainNames = regexp.MustCompile(`^\w+(\|\w+){0,7}$`)
)

// steps reads the entries of a rewrite's relabel_configs.
func (r *reader) steps(rule *Rule, items []field) {
	var removesName field
	for _, item := range items {
		s := r.step(item)
		if r.err != nil {
			return
		}
		rule.steps = append(rule.steps, s)
		rule.readsBound = rule.readsBound || slices.ContainsFunc(boundLabels, s.reads)
		if s.removes(series.NameLabel) {
			removesName = item
		} else if s.maySet(series.NameLabel) {
			removesName = field{}
		}
	}
	if removesName.present() {
		r.fail(removesName, "this step removes __name__, and no storage takes a series without it; change the regex so that __name__ stays")
	}
}

// step reads one entry as Prometheus does: a key without a value is the empty
// text, and not the default.
func (r *reader) step(item field) *step {
	fields := r.mapping(item, "relabel_configs", "source_labels", "separator", "regex", "modulus", "target_label", "replacement", "action")
	s := &step{Config: relabel.DefaultRelabelConfig, id: rand.Uint64()}
	if f := fields["source_labels"]; !f.null() {
		s.SourceLabels = model.LabelNames{}
		for _, source := range r.list(f) {
			name := r.text(source)
			r.mention(source, name, literalNames)
			s.SourceLabels = append(s.SourceLabels, model.LabelName(name))
		}
	}
	if f := fields["separator"]; f.present() {
		s.Separator = r.textOrNull(f)
	}
	if f := fields["regex"]; f.present() {
		var err error
		if s.Regex, err = relabel.NewRegexp(r.textOrNull(f)); err != nil {
			r.fail(f, "regex: %v", err)
		}
	}
	if f := fields["modulus"]; !f.null() {
		s.Modulus = uint64(r.count(f))
	}
	if s.TargetLabel = r.textOrNull(fields["target_label"]); s.TargetLabel != "" {
		r.mention(fields["target_label"], s.TargetLabel, literalNames)
	}
	if f := fields["replacement"]; f.present() {
		s.Replacement = r.textOrNull(f)
	}
	if f := fields["action"]; f.present() {
		s.Action = relabel.Action(relabelActions[r.choice(f, relabelActions...)])
	}
	if err := s.Validate(model.UTF8Validation); err != nil {
		r.fail(item, "%v", err)
	}
	if s.Action == relabel.LabelDrop && plainNames.MatchString(s.Regex.String()) {
		s.onlyNames = strings.Split(s.Regex.String(), "|")
	}
	return s
}
