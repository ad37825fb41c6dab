package policy

import (
	"fmt"
	"io"
)

// describe writes everything that bears on the rules' effect, for the digests.
func (r *Rules) describe(all, liveRewrites io.Writer) {
	for _, rule := range r.rules {
		rule.describe(all)
		if rule.Kind == Rewrite && !rule.DryRun {
			rule.describe(liveRewrites)
		}
	}
	for _, m := range r.merges {
		fmt.Fprintf(all, "merge %q %s\n", m.match.text, m.as)
	}
	if r.autopilot != nil {
		fmt.Fprintf(all, "autopilot %t\n", r.autopilot.dryRun)
		r.autopilot.scope.describe(all)
	}
}

func (r *Rule) describe(w io.Writer) {
	fmt.Fprintf(w, "rule %q %d %t %t %q %q %t %q %d\n",
		r.Name, r.Kind, r.DryRun, r.Fold, r.By, r.Labels, r.drop, r.dropLabels, r.max)
	r.scope.describe(w)
	for _, s := range r.steps {
		fmt.Fprintf(w, "step %s %q %q %q %d %q %q\n",
			s.Action, s.SourceLabels, s.Separator, s.Regex, s.Modulus, s.TargetLabel, s.Replacement)
	}
	for _, o := range r.overrides {
		fmt.Fprintf(w, "override %q %q %d\n", o.match.text, o.tenants, o.max)
	}
}

func (s *scope) describe(w io.Writer) {
	fmt.Fprintf(w, "match %q %q\n", s.match.text, s.tenants)
	for _, except := range s.except {
		fmt.Fprintf(w, "except %q\n", except.text)
	}
}
