package usage_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/prompb"
	"github.com/prometheus/prometheus/promql"

	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/policy"
)

var (
	cases     = flag.Int("cases", 60, "how many cases each property test draws")
	firstSeed = flag.Int("seed", 0, "the seed of the first case")
)

// trial is a world, and queries that Prometheus can answer in it.
type trial struct {
	*testing.T
	*grammar
	seed    int
	world   *world
	direct  *promtest.Storage
	queries []usage.Query
	answers []promql.Matrix
}

func newTrial(t *testing.T, seed int) *trial {
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	c := &trial{T: t, seed: seed, world: newWorld(r), direct: &promtest.Storage{}}
	c.grammar = &grammar{Rand: r, metrics: c.world.metrics, variables: r.IntN(3) == 0}
	for _, scrape := range c.world.scrapes {
		if err := c.direct.Write(scrape); err != nil {
			t.Fatal(err)
		}
	}
	for wanted := 1 + r.IntN(3); len(c.queries) < wanted; {
		expr := c.query()
		// Most empty answers are passed over, since they show little.
		if answer, err := ask(c.direct, expr); err == nil && (len(answer) > 0 || r.IntN(4) == 0) {
			c.queries, c.answers = append(c.queries, usage.Query{Name: expr, Expr: expr}), append(c.answers, answer)
		}
	}
	return c
}

func ask(s *promtest.Storage, expr string) (promql.Matrix, error) {
	at := func(scrape time.Duration) time.Time { return start.Add(scrape * interval) }
	return s.QueryRange(filledIn.Replace(expr), at(scrapes-4), at(scrapes-3), interval)
}

// play sends the whole world through a guard.
func (c *trial) play(rules *policy.Rules) *pipeline {
	p := newPipeline(c.T, rules)
	if c.seed%4 == 0 {
		p.pace = 50 * time.Millisecond
	}
	p.write(&prompb.WriteRequest{Metadata: c.world.metadata})
	for _, scrape := range c.world.scrapes {
		p.scrape(scrape)
	}
	if p.close(); len(p.storage.Refusals()) > 0 {
		c.Errorf("seed %d: the storage refused %v", c.seed, p.storage.Refusals())
	}
	return p
}

// difference says how a query's answer from a storage differs from the right one.
func (c *trial) difference(query int, s *promtest.Storage) string {
	want := c.answers[query]
	got, err := ask(s, c.queries[query].Expr)
	near := func(a, b float64) bool {
		return a == b || math.IsNaN(a) && math.IsNaN(b) || math.Abs(a-b) <= 1e-9*max(math.Abs(a), 1)
	}
	same := slices.EqualFunc(got, want, func(a, b promql.Series) bool {
		return a.Metric.String() == b.Metric.String() &&
			slices.EqualFunc(a.Floats, b.Floats, func(p, q promql.FPoint) bool { return p.T == q.T && near(p.F, q.F) }) &&
			slices.EqualFunc(a.Histograms, b.Histograms, func(p, q promql.HPoint) bool {
				return p.T == q.T && near(p.H.Count, q.H.Count) && near(p.H.Sum, q.H.Sum)
			})
	})
	if same && err == nil {
		return ""
	}
	return fmt.Sprintf("seed %d: %s\ngives %v\n%.600v\nand not\n%.600v", c.seed, c.queries[query].Expr, err, got, want)
}

func TestRecommendedRulesChangeNoAnswer(t *testing.T) {
	var merging, queries int
	for seed := *firstSeed; seed < *firstSeed+*cases; seed++ {
		c := newTrial(t, seed)
		watching := newPipeline(t, nil)
		watching.write(&prompb.WriteRequest{Timeseries: c.world.scrapes[0], Metadata: c.world.metadata})
		set, tenant := usage.Analyze(c.queries, nil), watching.guard.Inventory("")
		advice, err := recommend.Advise(set, tenant, recommend.Options{})
		watching.check(err)
		rules := parseRules(t, advice.Rules)
		for _, conflict := range set.Conflicts(rules.All(), tenant.TypeOf, rules) {
			t.Errorf("seed %d: check finds that a recommended rule %s: %s\n%s", seed, conflict.Reason, conflict.Read.Query.Expr, advice.Rules)
		}
		watching.close()

		stored := c.play(rules).storage
		for i := range c.queries {
			if difference := c.difference(i, stored); difference != "" {
				t.Errorf("%s\nunder\n%s", difference, advice.Rules)
			}
		}
		if left := len(stored.Select(t, `{__name__!=""}`)); left != advice.Series-advice.SeriesSaved {
			t.Errorf("seed %d: %d series are stored, where %d were predicted, under\n%s", seed, left, advice.Series-advice.SeriesSaved, advice.Rules)
		}
		if queries += len(c.queries); strings.Contains(advice.Rules, "_labels:") {
			merging++
		}
	}
	if t.Logf("%d cases with %d queries; %d cases had a rule that merges", *cases, queries, merging); *cases >= 50 && merging < *cases/4 {
		t.Error("too few cases merge anything")
	}
}

// misusesType finds a rate of a gauge, and the plain value of a native histogram or of quantiles.
// Check sees no series, and takes a metric for what a query treats it as.
var misusesType = regexp.MustCompile(`(rate|increase)\((` + strings.Join(gauges, "|") + `)\{|\b(native|pause)\{[^}]*\}([^[]|$)`)

func TestCheckNamesEveryQueryThatARuleChanges(t *testing.T) {
	var passed, changed int
	for seed := *firstSeed; seed < *firstSeed+*cases; seed++ {
		c := newTrial(t, seed)
		text := "rewrites:\n" + c.rule("first") + c.one("", c.rule("second"))
		rules := parseRules(t, text)
		p, named := c.play(rules), map[string]bool{}
		for _, conflict := range usage.Analyze(c.queries, nil).Conflicts(rules.All(), p.guard.Inventory("").TypeOf, rules) {
			named[conflict.Read.Query.Expr] = true
		}
		for i, q := range c.queries {
			switch difference := c.difference(i, p.storage); {
			case difference == "" && !named[q.Expr]:
				passed++
			case difference != "" && named[q.Expr]:
				changed++
			case difference != "" && misusesType.MatchString(q.Expr):
			case difference != "":
				t.Errorf("%s\nunder\n%s", difference, text)
			}
		}
	}
	if t.Logf("%d queries rightly passed, and %d rightly named", passed, changed); *cases >= 50 && min(passed, changed) < *cases/5 {
		t.Error("too few of one kind")
	}
}
