package e2e

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cardguard/cardguard/e2e/harness"
)

// fleet is the guards of one cluster.
type fleet []*harness.Guard

func startFleet(t *testing.T, guards int, clusterURL string, options harness.GuardOptions) (f fleet) {
	t.Helper()
	options.Flags = append(slices.Clip(options.Flags), "--cluster.url="+clusterURL)
	for range guards {
		f = append(f, harness.StartGuard(t, options))
	}
	return f
}

func (f fleet) startBalancer(t *testing.T) *harness.Proxy {
	t.Helper()
	var urls []string
	for _, guard := range f {
		urls = append(urls, guard.WriteURL)
	}
	return harness.StartProxy(t, urls...)
}

// await waits until a condition holds at every guard.
func (f fleet) await(t *testing.T, what string, condition func(*harness.Guard) error) {
	t.Helper()
	harness.Eventually(t, "every guard "+what, func() (err error) {
		for _, guard := range f {
			err = errors.Join(err, condition(guard))
		}
		return err
	})
}

func (f fleet) awaitWhole(t *testing.T) {
	t.Helper()
	f.await(t, "knows the others", func(g *harness.Guard) error {
		return errors.Join(
			equal("cardguard_cluster_up", g.OwnMetric("cardguard_cluster_up"), 1),
			equal("cardguard_cluster_members", g.OwnMetric("cardguard_cluster_members"), float64(len(f))))
	})
}

func (f fleet) awaitCutOff(t *testing.T) {
	t.Helper()
	f.await(t, "says that Valkey is down", func(g *harness.Guard) error {
		return errors.Join(
			equal("cardguard_cluster_up", g.OwnMetric("cardguard_cluster_up"), 0),
			equal("exact", g.Report().Exact, false))
	})
}

// owner returns the guard that merges.
func (f fleet) owner(t *testing.T) (owner *harness.Guard) {
	t.Helper()
	merged := func(g *harness.Guard) float64 { return g.OwnMetric("cardguard_samples_total", "outcome", "merged") }
	before := map[*harness.Guard]float64{}
	for _, guard := range f {
		before[guard] = merged(guard)
	}
	harness.Eventually(t, "a guard merges", func() error {
		merging := slices.DeleteFunc(slices.Clone(f), func(g *harness.Guard) bool { return merged(g) == before[g] })
		if len(merging) == 0 {
			return errors.New("none does")
		}
		harness.Check(t, equal("guards that merge", len(merging), 1))
		owner = merging[0]
		return nil
	})
	return owner
}

// guardedShop is a real Prometheus that writes through a balancer and three
// guards, which limit an explosion and merge a counter.
type guardedShop struct {
	*testing.T
	fleet
	valkey          *harness.Valkey
	shop            *shop
	target          *harness.Target
	sender, storage *harness.Prometheus
	upstream        *harness.Proxy
}

const shopLimit = 200

func startGuardedShop(t *testing.T) *guardedShop {
	t.Helper()
	s := &guardedShop{
		T: t, valkey: harness.StartValkey(t), storage: harness.StartStorage(t),
		shop: &shop{regulars: 20}, target: harness.StartTarget(t, nil),
	}
	s.upstream = harness.StartProxy(t, s.storage.WriteURL)
	s.fleet = startFleet(t, 3, s.valkey.URL, harness.GuardOptions{Upstream: s.upstream.WriteURL, Window: 40 * time.Second, Rules: fmt.Sprintf(`
rewrites:
  - {name: no-user-id, match: downloads_total, drop_labels: [user_id]}
limits:
  - {name: requests, match: http_requests_total, max_series: %d}
`, shopLimit)})
	s.awaitWhole(t)
	s.sender = harness.StartSender(t, harness.SenderOptions{
		Jobs:   []harness.Job{harness.JobOf("shop", s.target)},
		Writes: []harness.RemoteWrite{{URL: s.startBalancer(t).WriteURL}},
	})
	launch(t, func(metrics promauto.Factory) func() {
		sell, download := s.shop.app(metrics), downloadsApp(metrics)
		return func() {
			sell()
			download()
		}
	}, []*harness.Target{s.target}, s.storage)
	s.target.AwaitScrapes(3)
	s.awaitFlow()
	return s
}

// awaitFlow waits until forwarded and merged samples from after this moment are stored.
func (s *guardedShop) awaitFlow() time.Time {
	s.Helper()
	now := time.Now()
	awaitNewer(s.T, s.storage, `{__name__=~"shop_.*"}`, now)
	awaitNewer(s.T, s.storage, "downloads_total", now)
	return now
}

func (s *guardedShop) expectSameRise(from, to time.Time) {
	s.Helper()
	expectSameRise(s.T, s.storage.Read("downloads_total"), s.sender.Read("downloads_total"), from, to)
}

func (s *guardedShop) expectNothingLost() {
	s.Helper()
	awaitAdmitted(s.T, s.storage, s.sender, "http_requests_total", shopLimit)
	awaitSame(s.T, s.storage, s.sender, `{__name__=~"shop_.*"}`)
	expectNoSpike(s.T, s.storage.Read("downloads_total"), s.sender.Read("downloads_total"))
	s.await(s.T, "has a full budget", func(g *harness.Guard) error {
		return equal("the budget", fullest(ruleNamed(s.T, g.Report(), "requests")), fmt.Sprintf("%d/%[1]d", shopLimit))
	})
}

func TestClusterOutlastsRestartsAndAKill(t *testing.T) {
	t.Parallel()
	s := startGuardedShop(t)
	from := s.awaitFlow()
	s.shop.newcomers.Store(20) // the budget fills during the restarts
	for _, guard := range s.fleet {
		guard.Restart()
		s.awaitFlow()
	}
	s.owner(t).Restart()
	s.target.AwaitScrapes(2)
	s.expectSameRise(from, s.awaitFlow())
	expectNoneRefused(t, s.upstream)
	expectNoneFailed(t, s.sender)

	killed := s.owner(t)
	killed.Kill()
	s.awaitFlow() // with two guards
	killed.Start()
	from = s.awaitFlow()
	s.target.AwaitScrapes(6)
	s.expectSameRise(from, s.awaitFlow())

	s.expectNothingLost()
	// A crash may lose two scrapes before it, and the one at which the sources are seen again.
	merged := s.storage.Read("downloads_total").Between(from.Add(-time.Hour), from)
	truth := totalRise(s.sender.Read("downloads_total").Between(time.Time{}, from))
	if got, least := totalRise(merged), truth-4*downloadsPerScrape; got > truth || got < least {
		t.Errorf("the merged counter rose by %v, want from %v to %v", got, least, truth)
	}
}

func TestClusterOutlastsAValkeyThatHangsOrComesBackEmpty(t *testing.T) {
	t.Parallel()
	s := startGuardedShop(t)
	from := s.awaitFlow()
	s.await(t, "knows the regulars", func(g *harness.Guard) error {
		return equal("forwarded series", g.MetricDetail("http_requests_total").ForwardedSeries, s.shop.regulars)
	})

	s.valkey.Signal(syscall.SIGSTOP)
	s.shop.newcomers.Store(15) // the budget fills while Valkey hangs
	s.awaitCutOff(t)
	s.target.AwaitScrapes(20) // longer than a lease
	s.awaitFlow()
	s.valkey.Signal(syscall.SIGCONT)
	s.awaitWhole(t)
	s.awaitFlow()

	s.valkey.Kill()
	s.awaitCutOff(t)
	s.awaitFlow()
	s.valkey.Start()
	s.awaitWhole(t)
	s.awaitFlow()

	s.expectSameRise(from, s.awaitFlow())
	s.expectNothingLost()
	expectNoneRefused(t, s.upstream)
	expectNoneFailed(t, s.sender)
	expectEveryKeyExpires(t, s.valkey)

	fresh := startFleet(t, 1, s.valkey.URL, harness.GuardOptions{Window: 40 * time.Second})
	fresh.await(t, "that is new learns from the rebuilt Valkey", func(g *harness.Guard) error {
		return equal("forwarded series", g.MetricDetail("http_requests_total").ForwardedSeries, shopLimit)
	})
}
