// Package clustered has the stages of a guard in a cluster. Every guard admits, one at
// a time where a budget is charged. One guard owns each tenant, and merges for all.
// Package cluster is the means by which they talk.
package clustered

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/util/throttle"
)

// sketchesPause is the pause after an exchange of sketches, as a multiple of the time
// that it took. It binds only where a tick is short for so many series.
const sketchesPause = 20

type deployment struct {
	cluster *cluster.Cluster
	log     *throttle.Log

	mu      sync.Mutex
	tenants map[*peers]struct{}

	// sketchesAt is when Exchange last included the sketches.
	sketchesAt   time.Time
	sketchesTook time.Duration
}

// New returns the deployment of the guards that share c's Valkey.
func New(c *cluster.Cluster, logger *slog.Logger) stage.Deployment {
	return &deployment{cluster: c, log: throttle.NewLog(logger), tenants: map[*peers]struct{}{}}
}

func (d *deployment) Stages(local stage.Local) stage.Stages {
	t := &tenant{Local: local, log: d.log}
	t.link = d.cluster.Tenant(local.Name, logReplica{t})
	local.Admission.ShareJournal()
	local.Merging.StandBy(true)
	owner := &ownership{tenant: t}
	p := &peers{tenant: t, deployment: d, owner: owner, exchange: &exchange{tenant: t, owner: owner}}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tenants[p] = struct{}{}
	return stage.Stages{Admitter: admitter{t}, Aggregator: aggregator{t, owner, p.exchange}, Peers: p}
}

func (d *deployment) remove(p *peers) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.tenants, p)
}

func (d *deployment) all() []*peers {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.tenants))
}

func (d *deployment) Join(own uint64) (uint64, error) { return d.cluster.Join(own) }
func (d *deployment) Leave()                          { d.cluster.Close() }
func (d *deployment) Tenants(own []string) []string   { return d.cluster.Heartbeat(own) }

// Parallelism is high, since a tenant's step mostly waits for Valkey.
func (d *deployment) Parallelism() int { return 16 }

func (d *deployment) Status() *report.Cluster {
	return &report.Cluster{Up: d.cluster.Up(), Members: d.cluster.Members()}
}

// KeepLeases keeps this guard's leases without Valkey, for as long as no other guard can take them.
func (d *deployment) KeepLeases() {
	if asked := time.Now(); d.cluster.AllCutOff() {
		for _, p := range d.all() {
			p.link.Extend(asked)
		}
	}
}

func (d *deployment) Exchange(now time.Time) {
	others, began := d.cluster.Peers(), time.Now()
	withSketches := now.Sub(d.sketchesAt).Abs() >= sketchesPause*d.sketchesTook
	for _, p := range d.all() {
		p.exchange.run(others, withSketches)
	}
	if withSketches {
		d.sketchesAt, d.sketchesTook = now, time.Since(began)
	}
}
