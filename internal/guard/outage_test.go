package guard

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

// offerInVain writes series while the storage fails.
func (r *rig) offerInVain(names []string) {
	r.Helper()
	points := make([]point, len(names))
	for i, name := range names {
		points[i] = point{name, 1}
	}
	if answer := r.write(points...); !answer.Retryable() {
		r.Fatalf("write got %d: %s", answer.Status, answer.Body)
	}
}

func TestAnExplosionIsFoundWhileTheStorageRefusesIt(t *testing.T) {
	eachDeployment(t, "limits: [{name: cap, match: requests, max_series: 3}]", func(r *rig) {
		steady := numbered(`pages_total{path="/%d"}`, 1, 50)
		r.scrape(users(1, 3), steady)
		r.keep(2*testWindow, slices.Concat(users(1, 3), steady))

		// One sender drops what is refused and goes on. The other, with the places, is held up.
		r.storage.answer(http.StatusTooManyRequests)
		for n := range 60 {
			r.wait(30 * time.Second)
			r.offerInVain(slices.Concat(steady, numbered(`pages_total{path="/",user="%d"}`, n*100, n*100+99)))
			if n != 19 {
				continue
			}
			if got := r.report().Findings; len(got) != 1 || !slices.Equal(got[0].Labels, []string{"user"}) {
				r.Fatalf("after 10 minutes the findings are %+v", got)
			}
		}
		detail := r.reader().Metric(report.Query{Limit: 10}, "pages_total")
		for _, l := range detail.Labels {
			if l.Name == "path" && l.Values < 48 {
				r.Errorf("after 30 minutes only %d paths are still counted", l.Values)
			}
		}

		r.storage.answer(0)
		r.crash()
		r.wantSeries(r.scrape(users(4, 6), users(1, 3)), users(1, 3))
		r.keep(3*testWindow, steady)
		if got := r.report(); len(got.Findings) != 0 || got.OfferedSeries != len(steady) {
			r.Errorf("an hour after its end there are %d series, and the findings %+v", got.OfferedSeries, got.Findings)
		}
	})
}

func TestNothingIsForgottenWhileSendersOnlyRetry(t *testing.T) {
	r := newRig(t, alone, limitOf(3))
	r.scrape(users(1, 9))
	r.storage.answer(http.StatusServiceUnavailable)
	for range 120 {
		r.wait(30 * time.Second)
		r.offerInVain([]string{`requests{user="1"}`, "other"})
	}
	if got := r.report(); got.OfferedSeries != 10 || got.ForwardedSeries != 4 {
		t.Errorf("after an hour %d series are offered and %d forwarded, want 10 and 4", got.OfferedSeries, got.ForwardedSeries)
	}
}

func TestEveryGuardKnowsWhenTheLastSampleCame(t *testing.T) {
	eachDeployment(t, "", func(r *rig) {
		r.scrape(users(1, 2))
		sent := r.clock()
		r.wait(3 * time.Minute)
		if got := r.reader().Tenants()[0].LastSample; !got.Equal(sent) {
			r.Errorf("got %v, want %v", got, sent)
		}
	})
}
