package delivery

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
)

// rig is both the storage and the guard.
type rig struct {
	report.Source
	upstream.Storage
	t      *testing.T
	watch  *Watch
	now    time.Time
	status int
	series int
	last   map[string]time.Time
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, now: time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC), series: 1000, last: map[string]time.Time{}}
	r.watch = NewWatch(r, 20*time.Minute, slog.New(slog.DiscardHandler), func() time.Time { return r.now })
	return r
}

func (r *rig) Send(context.Context, remotewrite.Payload, upstream.Sender) remotewrite.Answer {
	return remotewrite.Answer{Status: r.status}
}

func (r *rig) Tenants() []report.Tenant { return nil }

func (r *rig) Report(q report.Query) report.Report {
	return report.Report{OfferedSeries: r.series, LastSample: r.last[q.Tenant]}
}

// write sends once a minute, and gets these answers.
func (r *rig) write(tenant string, statuses ...int) {
	for _, r.status = range statuses {
		r.now = r.now.Add(time.Minute)
		r.last[tenant] = r.now
		r.watch.Send(r.t.Context(), nil, upstream.Sender{Tenant: tenant})
	}
}

func (r *rig) want(tenant string, delivery report.Delivery, warning string) {
	r.t.Helper()
	got := r.watch.Source(r).Report(report.Query{Tenant: tenant})
	if text := strings.Join(got.Warnings, " "); got.Delivery != delivery || !strings.Contains(text, warning) || warning == "" && text != "" {
		r.t.Errorf("at %s, %s is %q: %s", r.now.Format("15:04"), tenant, got.Delivery, text)
	}
}

func TestARefusalIsTheTenantsOwnUntilAWriteIsAccepted(t *testing.T) {
	r := newRig(t)
	r.write("a", 204, 400, 400)
	r.write("b", 204)
	r.want("a", report.Refused, "refuses writes with 400 Bad Request, on which Prometheus drops its samples. It has accepted none since 10:01:00 UTC")
	r.want("b", "", "")
	r.write("a", 503)
	r.want("a", report.Refused, "No samples since 10:01:00 UTC have reached the storage")
	r.write("a", 204)
	r.want("a", "", "")

	// One of its senders has a wrong password.
	r.write("a", 401, 204, 401, 204)
	r.want("a", "", "refused 5 of the latest writes, the last with 401")
	r.write("a", 204, 204, 204, 204)
	r.want("a", "", "")
}

func TestATenantThatIsTurnedAwayStaysListed(t *testing.T) {
	r := newRig(t)
	r.write("stranger", 401)
	r.write("a", 204, 401)
	r.series = 0
	r.want("a", report.Refused, "Check the sender's credentials")
	if got := r.watch.Source(r).Tenants(); len(got) != 1 || got[0].Tenant != "a" {
		t.Errorf("the tenants are %v", got)
	}
}

func TestSilence(t *testing.T) {
	r := newRig(t)
	r.want("a", report.Silent, "No samples since the guard started at 10:00:00 UTC")
	r.write("a", 204)
	r.now = r.now.Add(2 * time.Minute)
	r.want("a", "", "")
	r.now = r.now.Add(time.Minute)
	r.want("a", report.Silent, "No samples since 10:01:00 UTC")

	// The guard has forgotten the tenant.
	r.now, r.series, r.last["a"] = r.now.Add(24*time.Hour), 0, time.Time{}
	r.want(r.watch.LatestTenant(), report.Silent, "No samples since Jan 2, 10:01 UTC")
	r.want("unknown", "", "")
}

func TestSendersThatMovedToAnotherGuardAreNotRefused(t *testing.T) {
	r := newRig(t)
	r.write("a", 503)
	r.now = r.now.Add(3 * time.Minute)
	r.last["a"] = r.now
	r.want("a", "", "")
}
