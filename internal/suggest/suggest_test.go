package suggest

import (
	"testing"

	"github.com/cardguard/cardguard/policy"
)

// fate says what a rules file makes of a series: its new labels, or "dropped", "limited" or "spared".
func fate(t *testing.T, rule, selector string) string {
	t.Helper()
	rules, err := policy.Parse(policy.File{Content: []byte("#\n" + rule)})
	if err != nil {
		t.Fatalf("%v in\n%s", err, rule)
	}
	ls, err := policy.ParseSeries(selector)
	if err != nil {
		t.Fatal(err)
	}
	var plan policy.Plan
	switch rules.For("").Plan(ls, &plan); {
	case plan.DroppedBy != nil:
		return "dropped"
	case len(plan.Budgets) > 0:
		return "limited"
	case len(plan.Rewrites) == 0:
		return "spared"
	}
	return plan.Labels.String()
}

func TestWhatTheRuleMakesOfEachSeries(t *testing.T) {
	counter, gauge := Metric{Name: "a_total", Type: Mergeable}, Metric{Name: "a_bytes"}
	buckets := Metric{Name: "a_bucket", Type: Mergeable, Bound: "le"}
	for name, c := range map[string]struct {
		explosion Explosion
		lossless  bool
		fates     map[string]string
	}{
		"a counter and a gauge": {
			Explosion{Metrics: []Metric{counter, gauge, {Name: "up"}}, Labels: []string{"user"}, Established: []Matcher{{"user", []string{"root"}}}},
			false, map[string]string{
				`a_total{user="1"}`: "a_total", `a_total{user="root"}`: "spared", `up{user="1"}`: "spared",
				`a_bytes{user="1"}`: "dropped", `a_bytes{user="root"}`: "spared", `a_bytes`: "spared",
			},
		},
		"old series without the labels": {
			Explosion{Metrics: []Metric{counter}, Labels: []string{"id", "name"}, Established: []Matcher{{"id", []string{""}}, {"name", []string{""}}}},
			true, map[string]string{`a_total{id="1"}`: `a_total{cardguard_merged="id,name"}`, `a_total{code="200"}`: "spared"},
		},
		"a scope": {
			Explosion{Metrics: []Metric{counter}, Labels: []string{"user"}, Scope: []Matcher{{"namespace", []string{""}}}},
			true, map[string]string{`a_total{user="1"}`: "a_total", `a_total{namespace="b",user="1"}`: "spared"},
		},
		"new buckets": {
			Explosion{Metrics: []Metric{buckets}, Labels: []string{"le"}, Established: []Matcher{{"le", []string{"1"}}}},
			false, map[string]string{`a_bucket{le="2"}`: "dropped", `a_bucket{le="1"}`: "spared", `a_bucket{le="+Inf"}`: "spared"},
		},
		"new buckets, and no known old ones": {
			Explosion{Metrics: []Metric{buckets}, Labels: []string{"le"}},
			false, map[string]string{`a_bucket{le="2"}`: "limited"},
		},
		"gauges with too many old values": {
			Explosion{Metrics: []Metric{gauge}, Labels: []string{"user"}, Spares: SparesNone},
			false, map[string]string{`a_bytes{user="1"}`: "limited"},
		},
		"targets": {
			Explosion{Metrics: []Metric{counter, gauge}, Labels: []string{"pod"}, OfTargets: true},
			false, map[string]string{`a_total{pod="1"}`: "limited", `a_bytes{pod="1"}`: "limited"},
		},
		"only up": {Explosion{Metrics: []Metric{{Name: "up"}}, Labels: []string{"job"}}, false, map[string]string{`up{job="1"}`: "spared"}},
		"names": {
			Explosion{Metrics: []Metric{{Type: Mergeable}}, Labels: []string{"__name__"}, Names: &Names{"run_[0-9]+(_.*)?", "run", []string{"run_1_total"}}},
			true, map[string]string{`run_7_total`: `run_total{cardguard_merged="__name__"}`, `run_1_total`: "spared"},
		},
		"names of gauges, with a pattern that fits up": {
			Explosion{Metrics: []Metric{{}}, Labels: []string{"__name__"}, Names: &Names{Pattern: "u[a-z]+()", NewName: "u"}},
			false, map[string]string{`uxyz`: "dropped", `up`: "spared"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.explosion.Name = "f"
			s := For(c.explosion)
			if s.Lossless != c.lossless || s.Effect == "" {
				t.Errorf("got %+v", s)
			}
			for selector, want := range c.fates {
				if got := fate(t, s.Rule, selector); got != want {
					t.Errorf("%s becomes %s, want %s, under\n%s", selector, got, want, s.Rule)
				}
				if got := fate(t, s.Merging, selector); got == "dropped" {
					t.Errorf("%s is dropped by the part that merges:\n%s", selector, s.Merging)
				}
				for _, other := range s.Alternatives {
					if got := fate(t, other.Rule, selector); want == "spared" && got != want {
						t.Errorf("%s becomes %s under\n%s", selector, got, other.Rule)
					}
				}
			}
		})
	}
}
