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
		rule.writeEffect(effect)
		if rule.mayChange(cmp.Or(r.clusterLabel, defaultClusterLabel)) {
			fmt.Fprintf(effect, "cluster %q\n", r.clusterLabel)
		}
		rule.writeNotes(all)
	}
	r.writeMerges(all)
	if r.autopilot != nil {
		r.autopilot.writeEffect(all)
	}
	r.digest, r.rewritesDigest = all.Sum64(), liveRewrites.Sum64()
}

func (r *Rules) writeMerges(w io.Writer) {
	for _, m := range r.merges {
		fmt.Fprintf(w, "merge %q %s\n", m.match.text, m.as)
	}
}

func (a *autopilot) writeEffect(w io.Writer) {
	fmt.Fprintf(w, "autopilot %t\n", a.dryRun)
	a.scope.write(w)
	a.writeNotes(w)
	if a.allowDrops {
		fmt.Fprintln(w, "allow drops")
	}
}

func (r *Rule) writeEffect(w io.Writer) {
	fmt.Fprintf(w, "rule %q %d %t %t %q %q %t %q %d\n",
		r.Name, r.Kind, r.DryRun, r.Fold, r.By, r.Labels, r.drop, r.dropLabels, r.max)
	r.scope.write(w)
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
		o.writeNotes(w)
	}
}

func (s *scope) write(w io.Writer) {
	fmt.Fprintf(w, "match %q %q\n", s.match.text, s.tenants)
	for _, except := range s.except {
		fmt.Fprintf(w, "except %q\n", except.text)
	}
}

func (n Notes) writeNotes(w io.Writer) {
	if n != (Notes{}) {
		fmt.Fprintf(w, "notes %q %q %d\n", n.Owner, n.Description, n.Expires.Unix())
	}
}

// ScopeDigest identifies which series a rule covers, and how it changes or groups
// them. A new maximum or the end of a dry run leaves it as it is.
func (r *Rule) ScopeDigest() uint64 { return r.scopeDigest }

func (r *Rule) takeScopeDigest() uint64 {
	scope, digest := *r, xxh3.New()
	scope.DryRun, scope.max, scope.overrides, scope.Rollouts = false, 0, nil, 0
	scope.writeEffect(digest)
	return digest.Sum64()
}

// Heading sums up a rule, or the section "merges" or "autopilot".
type Heading struct {
	// Kind is "rewrite", "limit", "merges" or "autopilot". Only the first two have a Name.
	Kind, Name string
	DryRun     bool
	Max        int
	// Digest changes with whatever the entry says.
	Digest uint64
}

// Outline lists what the files hold, so that two loads can be compared.
func (r *Rules) Outline() []Heading {
	var outline []Heading
	h := xxh3.New()
	add := func(heading Heading) {
		heading.Digest = h.Sum64()
		outline = append(outline, heading)
		h.Reset()
	}
	for _, rule := range r.rules {
		kind := "limit"
		if rule.Kind == Rewrite {
			kind = "rewrite"
		}
		rule.writeEffect(h)
		rule.writeNotes(h)
		add(Heading{Kind: kind, Name: rule.Name, DryRun: rule.DryRun, Max: rule.max})
	}
	if len(r.merges) > 0 {
		r.writeMerges(h)
		add(Heading{Kind: "merges"})
	}
	if r.autopilot != nil {
		r.autopilot.writeEffect(h)
		add(Heading{Kind: "autopilot", DryRun: r.autopilot.dryRun})
	}
	return outline
}
