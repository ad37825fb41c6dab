package policy

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/cardguard/cardguard/series"
)

const (
	// suggestedPrefix starts the names of the rules that autopilot applies.
	suggestedPrefix = "autopilot:"
	maxNameBytes    = 256
	defaultRollouts = 2
	maxRollouts     = 1000
)

// boundLabels tell the parts of a histogram or summary apart.
var boundLabels = []string{series.BucketLabel, series.RangeLabel, series.QuantileLabel}

func withScopeKeys(keys ...string) []string {
	return withNoteKeys(append(keys, "match", "except", "tenants", "dry_run")...)
}

func (r *reader) document(n *yaml.Node) {
	top := newField("", n.Line, n)
	if top.null() {
		return
	}
	sections := r.mapping(top, "a rules file", "rewrites", "limits", "merges", "autopilot")
	for _, item := range r.list(sections["rewrites"]) {
		r.rewrite(item)
	}
	for _, item := range r.list(sections["limits"]) {
		r.limit(item)
	}
	for _, item := range r.list(sections["merges"]) {
		r.merge(item)
	}
	if f := sections["autopilot"]; f.present() {
		r.autopilot(f)
	}
}

// rule reads what rewrites and limits have in common, and adds the rule.
func (r *reader) rule(item field, fields map[string]field, kind Kind, mode nameMode) *Rule {
	name := fields["name"]
	rule := &Rule{Name: r.text(name), Kind: kind, DryRun: r.flag(fields["dry_run"]), at: r.at(name)}
	switch first := r.rules.byName[rule.Name]; {
	case rule.Name == "":
		r.fail(item, "each entry under %s needs a name", item.key)
	case len(rule.Name) > maxNameBytes || strings.ContainsFunc(rule.Name, unicode.IsControl):
		r.fail(name, "a name must be one line of at most %d bytes", maxNameBytes)
	case strings.HasPrefix(rule.Name, suggestedPrefix):
		r.fail(name, "names that start with %q are kept for autopilot", suggestedPrefix)
	case first != nil:
		r.fail(name, "the name %q is already used at %s", rule.Name, first.at)
	}
	rule.Notes = r.notes(fields, fmt.Sprintf("the rule %q", rule.Name))
	rule.scope = r.scope(fields, mode)
	r.rules.rules, r.rules.byName[rule.Name] = append(r.rules.rules, rule), rule
	return rule
}

func (r *reader) scope(fields map[string]field, mode nameMode) scope {
	s := scope{match: r.selector(fields["match"], mode), tenants: r.tenants(fields["tenants"])}
	for _, item := range r.list(fields["except"]) {
		s.except = append(s.except, r.selector(item, mode))
	}
	return s
}

func (r *reader) tenants(f field) (list tenants) {
	for _, item := range r.filledList(f) {
		list = append(list, r.text(item))
	}
	return list
}

func (r *reader) selector(f field, mode nameMode) selector {
	text := r.text(f)
	if !f.present() || r.err != nil {
		return selector{}
	}
	s, err := parseSelector(text, mode)
	if err != nil {
		r.fail(f, `%s is not a selector such as 'up{job="api"}': %v`, f.key, err)
	}
	for _, m := range s.labels {
		r.mention(f, m.Name, mode)
	}
	return s
}

func (r *reader) labelName(f field) string {
	name := r.text(f)
	if name == "" {
		r.fail(f, "%s has an empty label name", f.key)
	}
	return name
}

// mention notes that a field names a label, for [Rules.WithReplicaLabels] to point at.
func (r *reader) mention(f field, label string, mode nameMode) {
	switch {
	case label == "":
		r.fail(f, "%s has an empty label name", f.key)
	case mode == wholeFamilies && slices.Contains(boundLabels, label):
		r.fail(f, "%s can't use %q here: histograms and summaries are kept whole; to remove buckets or quantiles, drop them with a rewrite", f.key, label)
	}
	r.rules.mentions = append(r.rules.mentions, mention{label: label, at: r.at(f)})
}

// labelSet reads the items of a list of distinct label names.
func (r *reader) labelSet(items []field, mode nameMode) (names []string) {
	seen := map[string]bool{}
	for _, item := range items {
		name := r.text(item)
		if seen[name] {
			r.fail(item, "%s has %q twice", item.key, name)
		}
		r.mention(item, name, mode)
		names, seen[name] = append(names, name), true
	}
	return names
}

func (r *reader) rewrite(item field) {
	fields := r.mapping(item, "a rewrite", withScopeKeys("name", "drop", "drop_labels", "keep_labels", "relabel_configs")...)
	rule := r.rule(item, fields, Rewrite, literalNames)
	rule.drop = r.flag(fields["drop"])
	rule.dropLabels = r.labelSet(r.filledList(fields["drop_labels"]), literalNames)
	if slices.Contains(rule.dropLabels, series.NameLabel) {
		r.fail(fields["drop_labels"], "no storage takes a series without __name__; to drop the series, use drop: true")
	}
	if f := fields["keep_labels"]; !f.null() {
		// They aren't mentions, since it is no mistake to keep a replica label.
		rule.keepLabels = append([]string{series.NameLabel}, boundLabels...)
		for _, item := range r.list(f) {
			rule.keepLabels = append(rule.keepLabels, r.labelName(item))
		}
	}
	r.steps(rule, r.filledList(fields["relabel_configs"]))

	actions := 0
	for _, given := range []bool{rule.drop, rule.dropLabels != nil, rule.keepLabels != nil, rule.steps != nil} {
		if given {
			actions++
		}
	}
	if actions != 1 {
		r.fail(item, "the rewrite %q needs exactly one of drop: true, drop_labels, keep_labels and relabel_configs", rule.Name)
	}
}

func (r *reader) limit(item field) {
	fields := r.mapping(item, "a limit", withScopeKeys("name", "by", "max_series", "labels", "max_values", "overflow", "rollouts", "overrides")...)
	kind, maxKey := SeriesLimit, "max_series"
	if fields["max_values"].present() {
		kind, maxKey = ValueLimit, "max_values"
	}
	rule := r.rule(item, fields, kind, wholeFamilies)
	rule.By = r.labelSet(r.list(fields["by"]), wholeFamilies)
	rule.Labels = r.labelSet(r.filledList(fields["labels"]), wholeFamilies)
	rule.Fold = fields["overflow"].present() && r.choice(fields["overflow"], "drop", "fold") == 1

	switch {
	case fields["max_series"].present() == fields["max_values"].present():
		r.fail(item, "the limit %q needs exactly one of max_series and max_values", rule.Name)
	case kind == ValueLimit && rule.Labels == nil:
		r.fail(fields["max_values"], "max_values needs labels, whose values it counts")
	case kind == SeriesLimit && rule.Labels != nil:
		r.fail(fields["labels"], `labels goes with max_values; for a budget of series for each value, use "by"`)
	case kind == SeriesLimit && rule.Fold:
		r.fail(fields["overflow"], "overflow: fold needs labels and max_values, which say what to fold")
	}
	for _, name := range rule.Labels {
		if slices.Contains(rule.By, name) {
			r.fail(fields["labels"], "%q is in both by and labels, so it has only one value in each budget", name)
		}
	}
	rule.max, rule.Rollouts = r.count(fields[maxKey]), defaultRollouts
	if f := fields["rollouts"]; f.present() {
		if rule.Rollouts = r.count(f); rule.Rollouts > maxRollouts {
			r.fail(f, "rollouts must be at most %d", maxRollouts)
		}
	}
	for _, o := range r.list(fields["overrides"]) {
		rule.overrides = append(rule.overrides, r.override(o, rule, maxKey))
	}
}

func (r *reader) override(item field, rule *Rule, maxKey string) override {
	fields := r.mapping(item, "an override of this limit", withNoteKeys("match", "tenants", maxKey)...)
	if !fields[maxKey].present() || !fields["match"].present() && !fields["tenants"].present() {
		r.fail(item, "an override needs %s, and match or tenants", maxKey)
	}
	match := fields["match"]
	o := override{match: r.selector(match, wholeFamilies), tenants: r.tenants(fields["tenants"]), max: r.count(fields[maxKey])}
	o.at, o.Notes = r.at(item), r.notes(fields, fmt.Sprintf("this override of %q", rule.Name))
	for _, m := range o.match.matchers() {
		if !slices.Contains(rule.By, m.Name) {
			r.fail(match, "an override's match may use only the labels in by, and %q is not among them", m.Name)
		}
	}
	return o
}

func (r *reader) merge(item field) {
	fields := r.mapping(item, "a merge", withNoteKeys("match", "as")...)
	if !fields["match"].present() || !fields["as"].present() {
		r.fail(item, `a merge needs "match" and "as"`)
	}
	r.rules.merges = append(r.rules.merges, merge{
		Notes: r.notes(fields, "this merge"),
		at:    r.at(item),
		match: r.selector(fields["match"], literalNames),
		as:    MergeAs(r.choice(fields["as"], mergeAsNames...)),
	})
}

func (r *reader) autopilot(f field) {
	if first := r.rules.autopilot; first != nil {
		r.fail(f, "autopilot is already set at %s", first.at)
	}
	if f.node.Kind == yaml.ScalarNode {
		r.fail(f, `write "autopilot: {}" to turn autopilot on, and leave it out to turn it off`)
	}
	fields := r.mapping(f, "autopilot", withScopeKeys("allow_drops")...)
	r.rules.autopilot = &autopilot{
		Notes: r.notes(fields, "autopilot"), at: r.at(f), scope: r.scope(fields, wholeFamilies),
		dryRun: r.flag(fields["dry_run"]), allowDrops: r.flag(fields["allow_drops"]),
	}
}
