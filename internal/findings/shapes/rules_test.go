package shapes

import (
	"math"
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
