package shapes

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/policy"
)

// workers gives each of some metrics 10 steady series, and 1,200 more that stay.
func workers(names ...string) func(*scene) {
	return func(s *scene) {
		for _, name := range names {
			for i := range 10 {
				s.outside(name, "job", "etl", "worker", "main"+num(i))
			}
			for i := range min(s.kept(1200/float64(len(names))), 1500) {
				s.inside(name, "job", "etl", "worker", hex(i))
			}
		}
	}
}

func (tr *trial) valueNow(query string) float64 {
	tr.Helper()
	return tr.tap.Value(tr, query, tr.now.Add(-tr.interval()))
}

func TestARuleMergesOnlyWhatIsKnownToMerge(t *testing.T) {
	for name, c := range map[string]struct {
		metric, rules string
		lossless      bool
	}{
		"a counter by convention":     {"bytes_total", "", true},
		"a counter by an odd name":    {"worker_inputBytes_Count", "", false},
		"a gauge named as a counter":  {"jvm_thread_count", "", false},
		"a gauge":                     {"queue_depth", "", false},
		"a gauge that has a maximum":  {"build_info", "", false},
		"a gauge with a merges entry": {"queue_depth", "merges: [{match: queue_depth, as: max}]", true},
	} {
		t.Run(name, func(t *testing.T) {
			tr := begin(t, plain, "autopilot: {}\n"+c.rules, workers(c.metric))
			f := tr.only()
			if f.Lossless != c.lossless || f.Autopilot != c.lossless || strings.Contains(f.Rule, "drop: true") == c.lossless || (len(f.Alternatives) == 0) != c.lossless {
				t.Errorf("got %+v", f)
			}
		})
	}
}

func TestTheRulesForGaugesDoWhatTheySay(t *testing.T) {
	// Each gauge is 10, 11 or 12, and 1,500 of them explode.
	for as, want := range map[string]float64{"drop": math.NaN(), "sum": 1500, "max": 1} {
		t.Run(as, func(t *testing.T) {
			tr := begin(t, plain, "", workers("queue_depth"))
			f := tr.play(0.5)[0]
			chosen := report.Alternative{Rule: f.Rule, SeriesAfter: f.SeriesAfter}
			if as != "drop" {
				chosen = f.Alternatives[slices.IndexFunc(f.Alternatives, func(a report.Alternative) bool { return a.Name == as })]
			}
			tr.load("fix", chosen.Rule)
			tr.play(0.2)
			tr.tap.open = true
			tr.play(0.4)
			if got := tr.valueNow(`queue_depth{worker=""} / scalar(queue_depth{worker="main0"})`); got != want && !(math.IsNaN(got) && math.IsNaN(want)) {
				t.Errorf("the merged gauge is %v times one source, want %v", got, want)
			}
			if got := tr.valueNow("count(queue_depth)"); int(got) != chosen.SeriesAfter || tr.valueNow(`count(queue_depth{worker=~"main.*"})`) != 10 {
				t.Errorf("%v series are left, and %d were expected:\n%s", got, chosen.SeriesAfter, chosen.Rule)
			}
		})
	}
}

func TestAutopilotDropsOnlyWhenAllowed(t *testing.T) {
	tr := begin(t, plain, "autopilot: {}", workers("tasks_total", "tasks_waiting"))
	tr.tap.open = true
	count := func() (counters, gauges float64) {
		tr.play(0.5)
		return tr.valueNow("count(tasks_total)"), tr.valueNow("count(tasks_waiting)")
	}
	if counters, gauges := count(); counters != 11 || gauges < 500 || tr.only().State != report.Open || tr.only().Lossless {
		t.Errorf("%v counters and %v gauges, with %+v", counters, gauges, tr.only())
	}
	// The part that merges outlasts the growth, though it doesn't contain the finding.
	tr.repeated = tr.sent
	tr.play(3.2)
	if counters, _ := count(); counters != 11 {
		t.Errorf("long after it levelled off, %v counters", counters)
	}
	tr.load("rules", "autopilot: {allow_drops: true}")
	if counters, gauges := count(); counters != 11 || gauges != 10 || tr.only().State != report.Contained {
		t.Errorf("with allow_drops, %v counters and %v gauges, with %+v", counters, gauges, tr.only())
	}
	tr.load("rules", "autopilot: {}")
	if counters, gauges := count(); counters != 11 || gauges < 500 || tr.only().State != report.Open {
		t.Errorf("without it again, %v counters and %v gauges, with %+v", counters, gauges, tr.only())
	}
}

func TestRangesOfAHistogramAreNeverAddedUp(t *testing.T) {
	histogram := func(s *scene, ranges int, labels ...string) {
		for i := range ranges {
			s.inside("rpc_seconds_bucket", append([]string{"job", "rpc", "vmrange", num(i) + "..." + num(i+1)}, labels...)...)
		}
		s.inside("rpc_seconds_count", append([]string{"job", "rpc"}, labels...)...)
	}
	t.Run("the ranges explode", func(t *testing.T) {
		f := begin(t, plain, "autopilot: {}", func(s *scene) {
			for route := range 10 {
				histogram(s, 5+s.kept(150), "route", num(route))
			}
		}).only()
		if f.Lossless || f.Autopilot || strings.Contains(f.Rule, "drop_labels") {
			t.Errorf("got %+v", f)
		}
	})
	t.Run("another label explodes while they fill up", func(t *testing.T) {
		f := begin(t, plain, "", func(s *scene) {
			histogram(s, 2, "user", "admin")
			for i := range s.kept(150) {
				histogram(s, 2+i/8, "user", hex(i))
			}
		}).only()
		if !f.Lossless || !slices.Equal(f.Labels, []string{"user"}) {
			t.Errorf("got %+v", f)
		}
	})
}

func TestALimitSaysThatFlowingSeriesStay(t *testing.T) {
	tr := begin(t, plain, "", func(s *scene) {
		requests(s.outside, "flags_total", "shop", 10)
		for i := range s.kept(1500) {
			s.inside("flags_total", "job", "shop", "pod", "shop1", "flag_"+hex(i), "on")
		}
	})
	f := tr.play(0.3)[0]
	tr.load("fix", f.Rule)
	left := tr.play(1.3)[0].ForwardedNow
	if !strings.Contains(f.Rule, "max_series: 60\n") || left < 1500 || f.SeriesAfter != left || !strings.Contains(f.Effect, "will stay") {
		t.Errorf("%d series are left after %+v", left, f)
	}
}

func TestNoRuleTouchesUpOrMergesTargets(t *testing.T) {
	tr := begin(t, unattended, "autopilot: {allow_drops: true}", func(s *scene) {
		target := func(emit emitSeries, instance string) {
			s.outside("up", "job", "agent", "instance", instance)
			for i := range 5 {
				emit("agent_sent_total", "job", "agent", "instance", instance, "queue", num(i))
			}
		}
		for i := range 10 {
			target(s.outside, "steady"+num(i))
		}
		for i := range s.fresh(400) {
			target(s.inside, hex(i))
		}
	})
	tr.tap.open = true
	f := tr.play(0.5)[0]
	if f.Lossless || !f.Autopilot || strings.Contains(f.Rule, "steady") {
		t.Errorf("got %+v", f)
	}
	for _, s := range tr.sent {
		if s.isOutside && len(tr.tap.Select(t, s.labels.String())) == 0 {
			t.Fatalf("%s is missing under\n%s", s.labels, f.AutopilotRule)
		}
	}
	if got := tr.valueNow(`count(agent_sent_total{instance!~"steady.*"})`); got != 5 {
		t.Errorf("%v series of other targets are stored under\n%s", got, f.AutopilotRule)
	}
}

func TestAutopilotLeavesAloneWhatARuleCannotSpellOut(t *testing.T) {
	tr := begin(t, plain, "autopilot: {}", func(s *scene) {
		for i := range 600 + s.kept(1500) {
			s.inside("orders_total", "job", "shop", "customer", hex(i))
		}
	})
	f := tr.only()
	if !strings.Contains(f.Rule, "drop_labels") || len(f.Alternatives) != 1 || f.AutopilotRule != f.Alternatives[0].Rule {
		t.Fatalf("got %+v", f)
	}
	tr.tap.open = true
	got := tr.wantState(report.Contained, 0.4, 0)
	if stored := tr.valueNow("count(orders_total)"); int(stored) != f.Alternatives[0].SeriesAfter || int(stored) != got.ForwardedNow {
		t.Errorf("%v series are stored after %+v", stored, f)
	}
}

func TestAutopilotAppliesNoRuleThatChangesAQuery(t *testing.T) {
	tr := begin(t, restarted, "", users)
	tr.options.ChangedQueries = func(_ recommend.Tenant, rule *policy.Rules) []string {
		return []string{"Logins by user"}[:len(rule.All())]
	}
	tr.restart()
	tr.load("rules", "autopilot: {allow_drops: true}")
	if f := tr.wantState(report.Open, 0, 0.4); f.Lossless || f.Autopilot || !slices.Equal(f.ChangedQueries, []string{"Logins by user"}) {
		t.Errorf("got %+v", f)
	}
}

func TestSeriesAfterIsWhatTheRuleLeavesOfALargeExplosion(t *testing.T) {
	tr := begin(t, plain, "", func(s *scene) {
		requests(s.outside, "http_total", "calm", 50)
		requests(s.outside, "http_total", "shop", 50)
		for i := range s.kept(3000) {
			s.inside("http_total", "job", "shop", "pod", "shop"+num(i%50), "method", []string{"GET", "POST"}[i/50%2], "code", "200", "user", hex(i))
		}
	})
	const left = 2*50*6 + 50*2
	for range 25 {
		if f := tr.next()[0]; f.SeriesAfter < left*95/100 || f.SeriesAfter > left*105/100 {
			t.Errorf("at %.2f, %d series are expected, and %d would be left", tr.age, f.SeriesAfter, left)
		}
	}
}

// pages emits a series for each of some paths of a job.
func pages(emit emitSeries, job string, n int, path func(i int) string) {
	for i := range n {
		emit("pages_total", "job", job, "path", path(i))
	}
}

func item(i int) string { return "/item/" + hex(i) }

func word(i int) string { return "/" + strings.Map(func(r rune) rune { return 'k' + r%16 }, hex(i)) }

func TestAutopilotRemovesANewLabelFromALargeMetric(t *testing.T) {
	f := begin(t, plain, "autopilot: {}", func(s *scene) {
		requests(s.outside, "logins_total", "shop", 1500)
		for i := range s.kept(15_000) {
			s.inside("logins_total", "job", "shop", "pod", "shop"+num(i%2), "code", "404", "user", hex(i))
		}
	}).only()
	if f.AutopilotRule != f.Rule || !strings.Contains(f.Rule, "drop_labels: [user]") {
		t.Errorf("got %+v", f)
	}
}

func TestAutopilotSparesWhatFlowedBefore(t *testing.T) {
	// late adds healthy paths some windows before the explosion.
	late := func(before float64, n int, healthy, exploding func(int) string) func(*scene) {
		return func(s *scene) {
			if pages(s.outside, "web", 30, func(i int) string { return "/page" + num(i) }); s.age >= -before {
				pages(s.outside, "web", n, func(i int) string { return healthy(1e6 + i) })
			}
			pages(s.inside, "web", s.kept(3000), exploding)
		}
	}
	for name, traffic := range map[string]func(*scene){
		"a few values, 4 minutes before":              late(0.2, 3, word, item),
		"a few values, a scrape before":               late(0.025, 3, word, item),
		"values in the explosion's first scrape":      late(-0.001, 20, word, item),
		"a step that passes for its growth":           late(0.05, 100, word, item),
		"values like its own, before a pause":         late(0.15, 100, item, item),
		"values without a form, just before":          late(0.025, 3, word, word),
		"a step of values without a form, and a lull": late(0.1, 100, word, word),
		"a step of too many values":                   late(0.1, 300, word, item),
		"a metric that is 3 minutes older": func(s *scene) {
			if s.age >= -0.15 {
				pages(s.outside, "web", 30, word)
			}
			pages(s.inside, "web", s.kept(3000), item)
		},
		"steady values among many that came once": func(s *scene) {
			pages(s.outside, "web", 10, word)
			if s.age < -0.6 && s.age > -1.2 {
				pages(s.inside, "web", 3, func(i int) string { return item(1e6 + 3*s.scrape + i) })
			}
			pages(s.inside, "web", s.kept(3000), item)
		},
		"an explosion that is older than the guard": func(s *scene) {
			pages(s.outside, "web", 30, word)
			pages(s.inside, "web", 75*s.scrape, item)
		},
		"churn without a form that is older than the guard": func(s *scene) {
			pages(s.outside, "web", 30, word)
			pages(s.inside, "web", 75, func(i int) string { return word(100 + 75*s.scrape + i) })
		},
		"rare values of a large metric": func(s *scene) {
			for pod := range 9000 {
				s.outside("pages_total", "job", "web", "pod", num(pod/3), "path", word(pod%3))
			}
			pages(s.outside, "web", 2, func(i int) string { return word(10 + i) })
			pages(s.inside, "web", s.kept(16000), item)
		},
		"many values in a job that it spreads to": func(s *scene) {
			pages(s.outside, "web", 30, word)
			pages(s.outside, "cms", 300, word)
			pages(s.inside, "web", s.kept(3000), item)
			pages(s.inside, "cms", max(s.kept(3000)-2400, 0), item)
		},
		"bounds that drift since before the guard": func(s *scene) {
			for route := range 10 {
				for _, le := range []string{"0.5", "1", "+Inf"} {
					s.outside("pages_bucket", "route", num(route), "le", le)
				}
				for i := range 8 * s.scrape {
					s.inside("pages_bucket", "route", num(route), "le", "2."+num(i))
				}
			}
		},
		"names beside a flood that is older than the guard": func(s *scene) {
			s.outside("pages_served_total")
			for i := range 75 * s.scrape {
				s.inside("pages_" + hex(i) + "_total")
			}
		},
		"many names like its own": func(s *scene) {
			for i := range 600 + s.kept(3000) {
				[]emitSeries{s.outside, s.inside}[min(i/600, 1)]("pages_" + num(i) + "_total")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, shape{traffic: traffic}, unattended, scene{random: rand.New(rand.NewPCG(1, 2)), perWindow: 40})
			for len(tr.next()) == 0 && tr.age < 2 {
			}
			tr.play(0.9)
			tr.tap.open = true
			listed := tr.next()
			if len(listed) == 0 || slices.ContainsFunc(listed, func(f report.Finding) bool { return !f.Autopilot }) {
				t.Fatalf("the findings are %+v", listed)
			}
			stored := tr.storedNames()
			for _, s := range tr.sent {
				if s.isOutside && !stored[s.labels.String()] {
					t.Fatalf("%s is missing under\n%s", s.labels, listed[len(listed)-1].AutopilotRule)
				}
			}
			if newest := tr.sent[len(tr.sent)-1].labels.String(); stored[newest] {
				t.Errorf("%s is stored under\n%s", newest, listed[0].AutopilotRule)
			}
		})
	}
}

func TestAutopilotSparesAValueThatWasSilentWhenTheExplosionBegan(t *testing.T) {
	for _, metric := range []string{"inflight", "calls_total"} {
		for _, silent := range []float64{15, 19, 35} {
			t.Run(fmt.Sprint(metric, " after ", silent, " minutes"), func(t *testing.T) {
				tl := newTimeline(t, withDrops, func(s *scene) {
					pod := s.release(30)
					for i := range 20 {
						if i > 1 || s.minute() < -silent || s.minute() > 18 {
							s.outside(metric, "job", "api", "pod", pod, "path", word(i))
						}
					}
					for i := range s.rising(0, 14, 120) {
						s.inside(metric, "job", "api", "pod", pod, "path", item(i)+"/edit")
					}
				})
				for _, minute := range []float64{19, 45} {
					tl.until(minute)
					tl.want(`count(last_over_time({path=~"/item/.*"}[1m])) or vector(0)`, 0)
					tl.wantHeld()
				}
			})
		}
	}
}

func TestAutopilotFollowsAnExplosionThatTakesAnotherForm(t *testing.T) {
	for _, perMinute := range []float64{5, 120, 1200, 12000} {
		t.Run(fmt.Sprint(perMinute, " a minute"), func(t *testing.T) {
			tl := newTimeline(t, withDrops, func(s *scene) {
				s.serve(service{job: "api", pods: 1, ids: s.rising(0, 16, 120)})
				for i := range s.rising(20, 20+min(max(3000/perMinute, 2), 30), perMinute) {
					s.inside("http_total", "namespace", "shop", "job", "api", "instance", "api-0:80", "pod", "api-0", "status", "200", "path", "/cart/"+hex(i))
				}
			})
			tl.until(38)
			tl.want(`count(last_over_time({path=~"/cart/.*"}[1m])) or vector(0)`, 0)
			tl.wantHeld()
		})
	}
}

func TestTheFormOfRemovedValuesLeavesAutopilotsRule(t *testing.T) {
	tl := newTimeline(t, withDrops, func(s *scene) { s.serve(service{job: "api", pods: 1, ids: s.rising(0, 30, 120)}) })
	if tl.until(16); !strings.Contains(tl.only().AutopilotRule, "/item/") {
		t.Fatalf("got %+v", tl.only())
	}
	tl.load("private", "rewrites: [{name: private, match: http_total, drop_labels: [path]}]")
	if tl.until(17); strings.Contains(fmt.Sprint(tl.only()), "/item/") {
		t.Errorf("got %+v", tl.only())
	}
}
