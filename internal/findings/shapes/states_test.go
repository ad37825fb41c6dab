package shapes

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/report"
)

// begin plays traffic, with rules, until it has a finding.
func begin(t *testing.T, c circumstance, rules string, traffic func(*scene)) *trial {
	t.Parallel()
	tr := newTrial(t, shape{traffic: traffic}, c, scene{random: rand.New(rand.NewPCG(1, 2)), perWindow: 10})
	tr.load("rules", rules)
	for len(tr.next()) == 0 {
		if tr.age > 4 {
			t.Fatal("no finding")
		}
	}
	return tr
}

// play lets some windows pass, and returns the findings.
func (tr *trial) play(windows float64) []report.Finding {
	for end := tr.age + windows; tr.age < end; {
		tr.next()
	}
	return tr.report().Findings
}

func (tr *trial) only() report.Finding {
	tr.Helper()
	listed := tr.report().Findings
	if len(listed) != 1 {
		tr.Fatalf("at %.2f the findings are %+v", tr.age, listed)
	}
	return listed[0]
}

// wantState wants the only finding to reach a state within some windows, and then to keep it for some more.
func (tr *trial) wantState(want report.FindingState, within, lasting float64) report.Finding {
	tr.Helper()
	tr.play(within)
	for end := tr.age + lasting; ; tr.next() {
		if f := tr.only(); f.State != want {
			tr.Fatalf("at %.2f, want %s: %+v", tr.age, want, f)
		} else if tr.age >= end {
			return f
		}
	}
}

// users adds series that stay to a counter of two pods.
func users(s *scene) {
	requests(s.outside, "logins_total", "shop", 2)
	for i := range s.kept(1500) {
		s.inside("logins_total", "job", "shop", "pod", "shop"+num(i%2), "code", "404", "user", hex(i))
	}
}

// tokens adds series that each come once.
func tokens(s *scene) {
	requests(s.outside, "logins_total", "shop", 2)
	for i := range s.fresh(1500) {
		s.inside("logins_total", "job", "shop", "pod", "shop"+num(i%2), "code", "404", "user", hex(i))
	}
}

func TestAFindingIsContainedByWhateverHoldsIt(t *testing.T) {
	for name, rules := range map[string]string{
		"a rewrite": "rewrites: [{name: mine, drop_labels: [user]}]",
		"a drop":    `rewrites: [{name: mine, match: '{code="404"}', drop: true}]`,
		"a limit":   "limits: [{name: mine, match: logins_total, max_series: 300}]",
		"a fold":    "limits: [{name: mine, labels: [user], max_values: 10, overflow: fold}]",
	} {
		for kind, traffic := range map[string]func(*scene){"stay": users, "churn": tokens} {
			t.Run(name+" of series that "+kind, func(t *testing.T) {
				tr := begin(t, plain, "", traffic)
				id := tr.wantState(report.Open, 0, 0.3).ID
				tr.load("fix", rules)
				if f := tr.wantState(report.Contained, 0.3, 1.3); !slices.Equal(f.HeldBy, []string{"mine"}) {
					t.Errorf("held by %v", f.HeldBy)
				}
				if tenant := tr.guard.Tenants()[0]; tenant.Findings != 0 || tenant.Contained != 1 {
					t.Errorf("the tenant is %+v", tenant)
				}
				tr.load("fix", "")
				if f := tr.wantState(report.Open, 0.3, 0.5); f.ID != id || f.HeldBy != nil {
					t.Errorf("without the rule, %s became %+v", id, f)
				}
			})
		}
	}
}

func TestARuleThatHoldsNothingContainsNothing(t *testing.T) {
	for name, spoil := range map[string]*strings.Replacer{
		"a typo":        strings.NewReplacer("[user]", "[usr]"),
		"a dry run":     strings.NewReplacer("drop_labels", "dry_run: true\n    drop_labels"),
		"half of it":    strings.NewReplacer(`code="404"`, `code="404",pod="shop1"`),
		"another label": strings.NewReplacer("[user]", "[pod]"),
	} {
		t.Run(name, func(t *testing.T) {
			tr := begin(t, plain, "", tokens)
			tr.load("fix", spoil.Replace(tr.only().Rule))
			tr.wantState(report.Open, 0, 1.5)
		})
	}
}

func TestALevelledExplosionStaysContainedUntilItsRuleGoes(t *testing.T) {
	tr := begin(t, plain, "", users)
	tr.repeated = tr.sent
	f := tr.wantState(report.Open, 0, 0.5)
	tr.load("fix", f.Rule)
	tr.wantState(report.Contained, 0.3, 2.5)
	tr.generation = "-new"
	tr.wantState(report.Contained, 0, 1.4)
	if got := tr.only(); got.ForwardedNow != f.SeriesAfter {
		t.Errorf("after a deploy the rule leaves %d series, and was expected to leave %d:\n%s", got.ForwardedNow, f.SeriesAfter, f.Rule)
	}

	tr.load("fix", "")
	tr.wantState(report.Open, 0.2, 1.5)
	if listed := tr.play(0.6); len(listed) > 0 {
		t.Fatalf("two windows later, the findings are %+v", listed)
	}
	if past, _ := tr.guard.PastFinding("", f.ID); past.State != report.Resolved || !strings.Contains(past.Reason, "still forwarded") {
		t.Errorf("got %+v", past.Finding)
	}
}

func TestAnUnrelatedRewriteChangesNothingInAFinding(t *testing.T) {
	tr := begin(t, plain, "", func(s *scene) {
		for i := range 20 + s.kept(1500) {
			s.inside("pages_total", "job", "web", "namespace", "shop", "path", "/"+num(i))
		}
	})
	before := tr.only()
	tr.load("other", `rewrites: [{name: a, match: '{job="other"}', drop_labels: [namespace, path]}, {name: b, match: '{env="dev"}', drop: true}]`)
	if after := tr.only(); !reflect.DeepEqual(before, after) || before.SourceNamespace != "shop" {
		t.Errorf("before %+v\nafter  %+v", before, after)
	}
	for range 5 {
		if after := tr.next()[0]; after.Rule != before.Rule || alertLabels(after) != alertLabels(before) || !after.Lossless {
			t.Fatalf("before %+v\nafter  %+v", before, after)
		}
	}
}

func TestARewriteTakesItsValuesOutOfAutopilotsRule(t *testing.T) {
	tr := begin(t, plain, "autopilot: {}", func(s *scene) {
		for i := range 20 + s.kept(1500) {
			s.inside("pages_total", "job", "web", "path", "/secret"+num(i))
		}
	})
	if f := tr.only(); !strings.Contains(f.AutopilotRule, "secret") {
		t.Fatalf("the established paths are not spared: %+v", f)
	}
	tr.load("hide", "rewrites: [{name: hide, drop_labels: [path]}]")
	for range 8 {
		if f := tr.only(); strings.Contains(fmt.Sprint(f), "secret") {
			t.Fatalf("at %.2f: %+v", tr.age, f)
		}
		tr.next()
	}
}

func TestAfterACrashAFindingKeepsItsLastFigures(t *testing.T) {
	tr := begin(t, crashed, "autopilot: {}", users)
	before := tr.wantState(report.Contained, 0.6, 0)
	tr.crash()
	tr.wait(testWindow / 2)
	f := tr.only()
	if f.State != report.Contained || f.SeriesNow*10 < before.SeriesNow*7 || f.AsOf.After(before.AsOf) || before.AsOf.Sub(f.AsOf) > testWindow/4 {
		t.Errorf("before %+v\nafter  %+v", before, f)
	}
	if f = tr.wantState(report.Contained, 0, 0.8); f.SeriesNow < before.SeriesNow || tr.now.Sub(f.AsOf) > tick {
		t.Errorf("once the senders are back: %+v", f)
	}
}

func TestAFloodOfNamesIsCountedWhole(t *testing.T) {
	tr := begin(t, plain, "", func(s *scene) {
		for i := range min(s.kept(2000), 3015) {
			s.inside("run_"+num(i)+"_total", "job", "etl")
		}
	})
	if f := tr.play(1)[0]; f.SeriesNow != 3015 || f.ForwardedNow != 3015 {
		t.Errorf("got %+v", f)
	}
}

// teams has three teams share a metric. Each of those named explodes from its own time on, in a label of its own.
func teams(starts map[string]float64, label func(team string) string) func(*scene) {
	return func(s *scene) {
		for _, team := range []string{"", "checkout", "search"} {
			labels := []string{"job", "api"}
			if team != "" {
				labels = append(labels, "namespace", team)
			}
			for i := range 30 {
				s.outside("http_total", append([]string{"route", num(i)}, labels...)...)
			}
			if start, explodes := starts[team]; explodes {
				for i := range int(1500 * min(max(s.age-start, 0), 1.2)) {
					s.inside("http_total", append([]string{"route", "other", label(team), team + hex(i)}, labels...)...)
				}
			}
		}
	}
}

func TestEachTeamHasItsOwnFinding(t *testing.T) {
	same, own := func(string) string { return "user" }, func(team string) string { return team + "_id" }
	for name, c := range map[string]struct {
		second string
		start  float64
		label  func(string) string
	}{
		"later":                  {"search", 0.9, same},
		"after the first levels": {"search", 1.4, own},
		"at once":                {"search", 0, same},
		"at once, in two labels": {"search", 0, own},
		"without the label":      {"", 0.9, same},
	} {
		t.Run(name, func(t *testing.T) {
			tr := begin(t, plain, "", teams(map[string]float64{"checkout": 0, c.second: c.start}, c.label))
			byTeam := func(listed []report.Finding) map[string]report.Finding {
				found := map[string]report.Finding{}
				for _, f := range listed {
					if f.Team != nil && slices.Equal(f.Labels, []string{c.label(*f.Team)}) && f.SourceNamespace == *f.Team {
						found[*f.Team] = f
					}
				}
				if len(listed) != 2 || len(found) != 2 {
					t.Fatalf("at %.2f the findings are %+v", tr.age, listed)
				}
				return found
			}
			found := byTeam(tr.play(c.start + 1.3 - tr.age))
			for team, f := range found {
				if f.SeriesBefore > 100 || f.SeriesNow < 1700 || f.SeriesNow > 2050 || !strings.Contains(f.Scope, `namespace="`+team+`"`) {
					t.Errorf("got %+v", f)
				}
			}
			tr.load("fix", found[c.second].Rule)
			found = byTeam(tr.play(0.3))
			if found[c.second].State != report.Contained || found["checkout"].State != report.Open {
				t.Errorf("with the rule of %q, the findings are %+v", c.second, found)
			}
		})
	}
}

func TestAFindingKeepsItsTeamWhenAllItsSeriesAreDropped(t *testing.T) {
	tr := begin(t, plain, "", func(s *scene) {
		for i := range 30 {
			s.outside("queue_depth", "job", "mq", "namespace", "calm", "queue", num(i))
		}
		for i := range s.kept(1500) {
			s.inside("queue_depth", "job", "mq", "namespace", "ci", "queue", hex(i))
		}
	})
	before := tr.only()
	tr.load("fix", before.Rule)
	if f := tr.wantState(report.Contained, 0.3, 1.5); f.ID != before.ID || f.Rule != before.Rule || *f.Team != "ci" || f.SeriesNow < 3000 {
		t.Errorf("before %+v\nafter  %+v", before, f)
	}
}

func TestALeakIsOpenAgainWithoutItsRule(t *testing.T) {
	tr := begin(t, plain, "", func(s *scene) {
		for i := range 300 + s.kept(100) {
			s.inside("session_bytes_total", "job", "gateway", "session", hex(i))
		}
	})
	tr.load("fix", tr.only().Rule)
	tr.wantState(report.Contained, 0.3, 0.5)
	tr.load("fix", "")
	tr.wantState(report.Open, 0.2, 0.5)
}

func TestChurnThatRefillsAFullLimitStaysContained(t *testing.T) {
	tr := begin(t, plain, "", tokens)
	f := tr.wantState(report.Open, 0, 0.3)
	tr.load("fix", fmt.Sprintf("limits: [{name: mine, match: logins_total, max_series: %d}]", f.ForwardedNow))
	tr.wantState(report.Contained, 0.3, 3)
	tr.load("fix", "")
	tr.wantState(report.Open, 0.5, 0.7)
}
