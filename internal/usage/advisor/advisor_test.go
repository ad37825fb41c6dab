package advisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/internal/usage/recommend"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

type oneTenant struct{ recommend.Tenant }

func (g oneTenant) Inventory(string) recommend.Tenant { return g.Tenant }

func parse(t *testing.T, text string) *policy.Rules {
	rules, err := policy.Parse(policy.File{Content: []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func tenantWith(rules *policy.Rules, all ...series.Labels) recommend.Tenant {
	account, hasher := memory.NewBudget(1<<30).NewAccount(memory.Cache), series.NewHasher(1)
	sample := inventory.New(1<<20, account)
	for _, ls := range all {
		for i := range ls {
			ls[i].Term = hasher.TermOf(&ls[i])
		}
		sample.ObserveLabels(hasher, ls)
	}
	return recommend.Tenant{Metrics: sample.Snapshot(), Hasher: hasher, Rules: rules, TypeOf: usage.TypesIn(metrictype.NewTable(account))}
}

func TestAGuardFollowsItsQueries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tenant := tenantWith(parse(t, `rewrites: [{name: no-user, drop_labels: [user]}]`),
			series.FromStrings(series.NameLabel, "calls_total", "job", "a", "user", "alice", "path", "/"),
			series.FromStrings(series.NameLabel, "load", "job", "a"))
		// The source gives at each time what the timeline below expects.
		start := time.Now()
		a := New(Options{Window: 20 * time.Minute, Logger: slog.New(slog.DiscardHandler), Read: func(context.Context) ([]usage.Query, error) {
			queries := []usage.Query{{Name: "paths", Expr: `sum by (path) (rate(calls_total[5m]))`}, {Name: "load", Expr: `load`}}
			switch since := time.Since(start); {
			case since < time.Minute, since > 10*time.Minute:
				return nil, errors.New("down")
			case since > 5*time.Minute:
				queries = append(queries, usage.Query{Name: "users", Expr: `count(calls_total)`})
			}
			return queries, nil
		}})
		a.Watch(oneTenant{tenant})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go a.Run(ctx)

		dropPath, dropID := parse(t, `rewrites: [{name: a, match: calls_total, drop_labels: [path]}]`), parse(t, `rewrites: [{name: a, match: calls_total, drop_labels: [id]}]`)
		for _, step := range []struct {
			at                   time.Duration
			advises              bool
			broken               string
			byDropPath, byDropID []string
		}{
			{time.Second, false, "", []string{notYetRead}, []string{notYetRead}},
			// The rule would change the raw use of load, but load has no user.
			{2 * time.Minute, true, "", []string{"paths"}, nil},
			{7 * time.Minute, true, "no-user users", []string{"paths", "users"}, []string{"users"}},
			{12 * time.Minute, false, "no-user users", []string{"paths", "users"}, []string{"users"}},
		} {
			time.Sleep(step.at - time.Since(start))
			_, err := a.Recommend(ctx, "", false, Question{})
			var broken string
			for _, c := range a.Conflicts("") {
				broken += fmt.Sprint(c.Rule, " ", c.Name)
			}
			byPath, byID := a.ChangedQueries(tenant, dropPath), a.ChangedQueries(tenant, dropID)
			if (err == nil) != step.advises || broken != step.broken || !slices.Equal(byPath, step.byDropPath) || !slices.Equal(byID, step.byDropID) {
				t.Errorf("at %s: %v; broken %q; findings' rules would change %q and %q", step.at, err, broken, byPath, byID)
			}
		}
	})
}
