package findings

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cardguard/cardguard/series"
)

type rulesFile struct {
	Rewrites []rule `yaml:"rewrites,omitempty"`
	Limits   []rule `yaml:"limits,omitempty"`
}

type rule struct {
	Name       string    `yaml:"name"`
	Tenants    []quoted  `yaml:"tenants,omitempty,flow"`
	Match      string    `yaml:"match"`
	Except     []string  `yaml:"except,omitempty"`
	Drop       bool      `yaml:"drop,omitempty"`
	DropLabels []quoted  `yaml:"drop_labels,omitempty,flow"`
	Relabel    []relabel `yaml:"relabel_configs,omitempty"`
	Labels     []string  `yaml:"labels,omitempty,flow"`
	MaxValues  int       `yaml:"max_values,omitempty"`
	MaxSeries  int       `yaml:"max_series,omitempty"`
}

type relabel struct {
	SourceLabels []string `yaml:"source_labels,flow"`
	Regex        quoted   `yaml:"regex"`
	TargetLabel  string   `yaml:"target_label"`
	Replacement  quoted   `yaml:"replacement"`
}

// quoted is a string that stays on one line, whatever it holds.
type quoted string

var plainWord = regexp.MustCompile(`^\w+$`)

func (q quoted) MarshalYAML() (any, error) {
	if plainWord.MatchString(string(q)) {
		return string(q), nil
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(q), Style: yaml.DoubleQuotedStyle}, nil
}

// scopeTerms returns the matchers that narrow the finding within its metrics.
func (f *finding) scopeTerms() (terms []string) {
	if n := f.Names; n != nil && n.isShapeless() && n.Job != "" {
		return []string{term(jobLabel, "=", n.Job)}
	}
	for _, m := range f.Scope {
		if len(m.Values) > 0 {
			terms = append(terms, m.String())
		}
	}
	return terms
}

func (f *finding) scope() string {
	if n := f.Names; n != nil && n.Stem != "" {
		return selector(term(series.NameLabel, "=~", regexp.QuoteMeta(n.Stem)+".*"))
	}
	if terms := f.scopeTerms(); len(terms) > 0 {
		return selector(terms...)
	}
	return f.match()
}

// match selects the series that the rule applies to.
func (f *finding) match(also ...string) string {
	names := matcher{Label: series.NameLabel, Values: f.metrics()}.String()
	if n := f.Names; n != nil {
		names = term(series.NameLabel, "=~", regexp.QuoteMeta(n.Stem)+cmp.Or(n.Rest, ".+"))
	}
	return selector(slices.Concat([]string{names}, f.scopeTerms(), also)...)
}

// droppedBound returns the label whose new values the rule drops, or "".
func (f *finding) droppedBound() string {
	for metric := range f.Members {
		if bound := f.boundLabel(metric); bound != "" && bound == f.Kept.Label {
			return bound
		}
	}
	return ""
}

// hasFix is false if nothing is to blame, and only a limit can help.
func (f *finding) hasFix() bool {
	return len(f.Labels) > 0 && (f.Names == nil || !f.Names.isShapeless())
}

func (f *finding) isLossless() bool {
	return f.hasFix() && !f.Quantiles && f.droppedBound() == "" && !f.awaitsValues()
}

// suggest returns the rules file that stops the explosion. It never folds: a
// limit spares flowing series, so it would leave a leak at the size it has reached.
func (f *finding) suggest(tenants []quoted) string {
	if f.awaitsValues() {
		return "# The rewrites have changed. This rule returns once the series in its scope have been seen again.\n"
	}
	base := rule{Name: "finding-" + f.ID, Match: f.match()}
	base.Tenants = tenants
	var file rulesFile
	switch {
	case !f.hasFix():
		file.Limits = []rule{f.limit(base)}
	case f.Names != nil:
		file.Rewrites = []rule{f.Names.rename(base)}
	default:
		file.Rewrites = f.dropLabels(base)
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(file); err != nil {
		return "# no rule could be written: " + err.Error() + "\n"
	}
	return text.String()
}

func (f *finding) limit(r rule) rule {
	if before, _ := f.totals(); f.Names == nil {
		r.MaxSeries = max(before, 1)
	} else {
		r.Labels, r.MaxValues = f.Labels, max(f.Names.OldNames, 1)
	}
	return r
}

func (n *nameFlood) rename(r rule) rule {
	r.Relabel = []relabel{{
		SourceLabels: []string{series.NameLabel},
		Regex:        quoted(regexp.QuoteMeta(n.Stem) + n.Rest),
		TargetLabel:  series.NameLabel,
		Replacement:  quoted(strings.ReplaceAll(n.newName(), "$", "$$") + "${1}"),
	}}
	if len(n.Spared) > 0 {
		r.Except = []string{selector(matcher{Label: series.NameLabel, Values: n.Spared}.String())}
	}
	return r
}

func (f *finding) dropLabels(r rule) (rules []rule) {
	bound := f.droppedBound()
	if bound != "" {
		drop := r
		drop.Name, drop.Drop = r.Name+"-"+bound, true
		drop.Match = f.match(term(bound, "!~", anyOf(union(f.Kept.Values, []string{"", "+Inf"}))))
		rules = append(rules, drop)
	} else if len(f.Kept.Values) > 0 {
		r.Except = []string{selector(f.Kept.String())}
	}
	for _, label := range f.Labels {
		if label != bound {
			r.DropLabels = append(r.DropLabels, quoted(label))
		}
	}
	if len(r.DropLabels) > 0 {
		rules = append(rules, r)
	}
	return rules
}
