package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

func TestOneTenantsExplosionLeavesTheOtherAlone(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	upstream := harness.StartProxy(t, storage.WriteURL)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream.WriteURL, Window: time.Minute, Rules: `
limits:
  - {name: requests, match: http_requests_total, max_series: 100}
`})
	start := func(tenant string) (*harness.Target, *harness.Prometheus) {
		target := harness.StartTarget(t, nil)
		return target, harness.StartSender(t, harness.SenderOptions{
			Jobs:   []harness.Job{harness.JobOf(tenant, target)},
			Writes: []harness.RemoteWrite{{URL: guard.WriteURL, Tenant: tenant}},
		})
	}
	loudTarget, loudSender := start("loud")
	calmTarget, calmSender := start("calm")

	loud := &shop{regulars: 10}
	loud.newcomers.Store(200)
	launch(t, loud.app, []*harness.Target{loudTarget}, storage)
	awaitAdmitted(t, storage, loudSender, `http_requests_total{job="loud"}`, 100)
	launch(t, (&shop{regulars: 60}).app, []*harness.Target{calmTarget}, storage)
	calmTarget.AwaitScrapes(3)
	loud.newcomers.Store(0)
	awaitAdmitted(t, storage, calmSender, `http_requests_total{job="calm"}`, 60)
	awaitAdmitted(t, storage, loudSender, `http_requests_total{job="loud"}`, 100)

	harness.Eventually(t, "each tenant has its own report", func() error {
		calm := guard.TenantReport("calm")
		return errors.Join(
			equal("the largest tenant", guard.Report().Tenant, "loud"),
			equal("the loud budget", fullest(ruleNamed(t, guard.TenantReport("loud"), "requests")), "100/100"),
			equal("the calm budget", fullest(ruleNamed(t, calm, "requests")), "60/100"),
			near("the calm tenant's series", calm.OfferedSeries, len(calmSender.Read(`{job="calm"}`)), 0.02),
		)
	})
	expect(t, equal("an unknown tenant's series", guard.TenantReport("nobody").OfferedSeries, 0))

	reader := harness.TenantHeader("calm")
	expect(t, equal("a confined reader's tenant",
		harness.GetData[report.Report](t, guard.URL+"/api/v1/report?tenant=loud", reader).Tenant, "calm"))
	for _, path := range []string{"/", "/api/v1/tenants", "/api/v1/report/metric?name=http_requests_total", "/metrics"} {
		if strings.Contains(string(harness.Get(t, guard.URL+path, reader)), `"loud"`) {
			t.Errorf("%s shows another tenant to a confined reader", path)
		}
	}

	passedOn := map[string]bool{}
	for _, exchange := range upstream.Exchanges() {
		passedOn[exchange.Header.Get("X-Scope-OrgID")] = true
	}
	expect(t, equal("tenants at the storage", fmt.Sprint(passedOn), "map[calm:true loud:true]"))
}

func TestReplicasCountOnceAndGetOneVerdict(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	upstream := harness.StartProxy(t, storage.WriteURL)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream.WriteURL, Window: 20 * time.Second, Rules: `
rewrites:
  - {name: all-items, match: shop_stock, drop_labels: [item]}
limits:
  - {name: requests, match: http_requests_total, max_series: 100}
merges:
  - {match: shop_stock, as: counter}
`})
	target := harness.StartTarget(t, nil)
	// The replicas speak different versions, in which a series is still the same series.
	senders := map[string]*harness.Prometheus{}
	for _, replica := range []string{"a", "b"} {
		senders[replica] = harness.StartSender(t, harness.SenderOptions{
			ExternalLabels: map[string]string{"__replica__": replica},
			Jobs:           []harness.Job{harness.JobOf("shop", target)},
			Writes:         []harness.RemoteWrite{{URL: guard.WriteURL, V2: replica == "b"}},
		})
	}
	awaitSeries(t, storage, "up", 2)
	target.Run((&shop{regulars: 300}).app)

	admitted := map[string]bool{}
	for replica, sender := range senders {
		selector := fmt.Sprintf("http_requests_total{__replica__=%q}", replica)
		awaitAdmitted(t, storage, sender, selector, 100)
		for _, series := range storage.Read(selector) {
			admitted[labels.NewBuilder(series.Labels).Del("__replica__").Labels().String()] = true
		}
	}
	expect(t, equal("series admitted for either replica", len(admitted), 100))
	harness.Eventually(t, "the report counts each series once", func() error {
		r := guard.Report()
		return errors.Join(
			near("offered series", r.OfferedSeries, len(senders["a"].Read(`{job="shop"}`)), 0.02),
			equal("the budget", fullest(ruleNamed(t, r, "requests")), "100/100"),
		)
	})

	// Each replica has a merged series of its own, and the survivor's goes on.
	awaitSeries(t, storage, `shop_stock{__replica__=~"a|b"}`, 2)
	target.AwaitScrapes(4)
	from := time.Now()
	target.AwaitScrapes(12)
	senders["a"].Kill()
	target.AwaitScrapes(6)
	to := time.Now()
	awaitNewer(t, storage, `shop_stock{__replica__="b"}`, to)
	awaitAdmitted(t, storage, senders["b"], `http_requests_total{__replica__="b"}`, 100)
	expectNoSpike(t, storage.Read(`shop_stock{__replica__="b"}`), senders["b"].Read("shop_stock"))
	expectSameRise(t, storage.Read(`shop_stock{__replica__="b"}`), senders["b"].Read("shop_stock"), from, to)
	expectNoneRefused(t, upstream)
	expectNoneFailed(t, senders["b"])
}
