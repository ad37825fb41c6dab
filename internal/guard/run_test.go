package guard

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/promtest"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// post is rig.write for any goroutine.
func post(ctx context.Context, g *Guard, tenant string, all []series.Labels) error {
	var b remotewrite.Builder
	for _, ls := range all {
		b.Add(ls, []series.Sample{{Timestamp: time.Now().UnixMilli(), Value: 1}}, nil, nil)
	}
	req, err := remotewrite.NewDecoder(remotewrite.Options{Hasher: g.Hasher()}).Decode(b.Encode(remotewrite.V1).Snappy, remotewrite.Format{Version: remotewrite.V1})
	if err != nil {
		return err
	}
	defer req.Release()
	if answer := g.Write(ctx, req, upstream.Sender{Tenant: tenant, Header: http.Header{"X-Scope-Orgid": {tenant}}}); !answer.OK() && !answer.Retryable() {
		return fmt.Errorf("a write got %d: %s", answer.Status, answer.Body)
	}
	return nil
}

// This test is for the race detector, and runs on the real clock.
func TestWritesReloadsReportsExpiryAndSnapshotsAtOnce(t *testing.T) {
	const places = 20
	limit := fmt.Sprintf("limits: [{name: cap, match: capped, max_series: %d}]\nautopilot: {}\n", places)
	hiding := limit + "rewrites: [{name: no-user, match: queue, drop_labels: [user]}]"
	for _, d := range []deployment{alone, clustered} {
		t.Run(d.name, func(t *testing.T) {
			r := newRig(t, d, limit, func(o *Options) { o.Window, o.Now = time.Second, nil })
			ctx, stop := context.WithCancel(t.Context())
			var work sync.WaitGroup
			defer work.Wait()
			defer stop()
			repeat := func(pause time.Duration, do func(n int) error) {
				work.Go(func() {
					for n := 0; ctx.Err() == nil; n++ {
						if err := do(n); err != nil {
							t.Error(err)
							return
						}
						time.Sleep(pause)
					}
				})
			}
			rules := []string{limit, hiding}
			for i, g := range r.guards {
				work.Go(func() { g.Run(ctx) })
				for writer := range 2 {
					repeat(5*time.Millisecond, func(n int) error {
						id := fmt.Sprint(i, writer, n)
						return post(ctx, g, "busy", []series.Labels{
							series.FromStrings(series.NameLabel, "capped", "id", id),
							series.FromStrings(series.NameLabel, "queue", "user", fmt.Sprint("secret-", n%50)),
							series.FromStrings(series.NameLabel, "churn_total", "id", id),
						})
					})
				}
				// Each of these tenants comes and goes.
				repeat(100*time.Millisecond, func(n int) error {
					return post(ctx, g, fmt.Sprint("brief-", n%30), []series.Labels{series.FromStrings(series.NameLabel, "up")})
				})
				repeat(70*time.Millisecond, func(n int) error {
					g.SetRules(promtest.Rules(t, rules[n%2]))
					if shown := shownTo(t, g, "busy", "queue"); n%2 == 1 && bytes.Contains(shown, []byte("secret")) {
						return fmt.Errorf("a removed value is shown: %s", shown)
					}
					return nil
				})
				repeat(100*time.Millisecond, func(int) error { return g.folder.snapshot(false) })
				repeat(10*time.Millisecond, func(int) error {
					q := report.Query{Tenant: "busy", Limit: 10}
					_, _, _ = g.Tenants(), g.Stats(), g.History(q)
					if used := g.Metric(q, "capped").ForwardedSeries; used > places && len(r.guards) == 1 {
						return fmt.Errorf("a budget of %d holds %d", places, used)
					}
					_, err := g.Explain("busy", `queue{user="a"}`)
					return err
				})
			}
			harness.Eventually(t, "series have expired, and others have taken their places", func() error {
				busy := r.guards[0].tenants.get("busy")
				if busy == nil || busy.clock.Tick() < 2*window.TicksPerWindow || r.storage.count("busycapped") <= places {
					return fmt.Errorf("%d series were stored", r.storage.count("busycapped"))
				}
				return nil
			})
			stop()
			work.Wait()

			r.reload(hiding)
			r.restart()
			for _, folder := range r.folders {
				files, err := filepath.Glob(filepath.Join(folder, "*"))
				r.check(err)
				for _, file := range files {
					if content, err := os.ReadFile(file); err == nil && bytes.Contains(content, []byte("secret")) {
						t.Errorf("%s holds a removed value", filepath.Base(file))
					}
				}
			}
		})
	}
}

// count returns how many series begin with a prefix.
func (s *storage) count(prefix string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.samples {
		if strings.HasPrefix(name, prefix) {
			n++
		}
	}
	return n
}

func TestATenantThatIsSlowToOpenHoldsUpNoOther(t *testing.T) {
	r := newRig(t, alone, "")
	r.offer("up")
	g, opening, opened := r.guards[0], make(chan struct{}), make(chan struct{})
	defer g.tenants.allOnceOpen()
	defer close(opened)
	go g.tenants.getOrOpen("new", func(name string) *tenant {
		close(opening)
		<-opened
		return g.openTenant(name)
	})
	<-opening
	r.wantSeries(r.scrape([]string{"up"}), []string{"up"})
	if got := r.report(); got.ForwardedSeries != 1 {
		t.Errorf("the report is %+v", got)
	}
}
