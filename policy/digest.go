package policy

import (
	"cmp"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"
)

// takeDigests hashes what the rules say. Keys at their defaults leave no trace,
// so that a new key changes no digest that a state folder holds.
func (r *Rules) takeDigests() {
	all, liveRewrites := xxh3.New(), xxh3.New()
	for _, rule := range r.rules {
		effect := io.Writer(all)
		if rule.Kind == Rewrite && !rule.DryRun {
			effect = io.MultiWriter(all, liveRewrites)
		}
		rule.describeEffect(effect)
		if rule.mayChange(cmp.Or(r.clusterLabel, defaultClusterLabel)) {
			fmt.Fprintf(effect, "cluster %q\n", r.clusterLabel)
		}
		rule.describe(all)
	}
	r.describeMerges(all)
	if r.autopilot != nil {
		r.autopilot.describeEffect(all)
	}
	r.digest, r.rewritesDigest = all.Sum64(), liveRewrites.Sum64()
}

func (r *Rules) describeMerges(w io.Writer) {
	for _, m := range r.merges {
		fmt.Fprintf(w, "merge %q %s\n", m.match.text, m.as)
	}
}

func (a *autopilot) describeEffect(w io.Writer) {
	fmt.Fprintf(w, "autopilot %t\n", a.dryRun)
	a.scope.describe(w)
	a.describe(w)
	if a.allowDrops {
		fmt.Fprintln(w, "allow drops")
	}
}

func (r *Rule) describeEffect(w io.Writer) {
	fmt.Fprintf(w, "rule %q %d %t %t %q %q %t %q %d\n",
		r.Name, r.Kind, r.DryRun, r.Fold, r.By, r.Labels, r.drop, r.dropLabels, r.max)
	r.scope.describe(w)
	if r.keepLabels != nil {
		fmt.Fprintf(w, "keep %q\n", r.keepLabels)
	}
	if r.Kind != Rewrite && r.Rollouts != defaultRollouts {
		fmt.Fprintf(w, "rollouts %d\n", r.Rollouts)
	}
	for _, s := range r.steps {
		fmt.Fprintf(w, "step %s %q %q %q %d %q %q\n",
			s.Action, s.SourceLabels, s.Separator, s.Regex, s.Modulus, s.TargetLabel, s.Replacement)
	}
	for _, o := range r.overrides {
		fmt.Fprintf(w, "override %q %q %d\n", o.match.text, o.tenants, o.max)
		o.describe(w)
	}
}

func (s *scope) describe(w io.Writer) {
	fmt.Fprintf(w, "match %q %q\n", s.match.text, s.tenants)
	for _, except := range s.except {
		fmt.Fprintf(w, "except %q\n", except.text)
	}
}
