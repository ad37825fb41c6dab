package guard

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/merge"
)

// What each guard of a cluster publishes about a tenant, so that any of them can give the whole report.
const (
	summaryShelf  cluster.Shelf = "summary"
	sketchesShelf cluster.Shelf = "sketches"
)

// summary is small, and published at every tick.
type summary struct {
	// Rewrites is the digest of the rewrites that decide which values this guard shows.
	Rewrites uint64 `json:"rewrites"`
	// Sketches changes when the guard publishes its sketches.
	Sketches int64                  `json:"sketches"`
	Exact    bool                   `json:"exact"`
	Total    admission.Usage        `json:"total"`
	Metrics  []admission.Usage      `json:"metrics"`
	Rules    []admission.RuleTotals `json:"rules"`

	// The owner adds these.
	Merging *merge.Status    `json:"merging,omitempty"`
	Records map[uint8][]byte `json:"records,omitempty"`
}

// peers is what a tenant knows of the other guards.
type peers struct {
	summaries atomic.Pointer[[]summary]
	// published is the version of this guard's sketches, merged that of each other guard's.
	published int64
	merged    map[string]int64
}

func (p *peers) all() []summary {
	if all := p.summaries.Load(); all != nil {
		return *all
	}
	return nil
}

func (g *Guard) keepExchanging(ctx context.Context) { every(ctx, g.tickLength(), g.exchange) }

// sketchesPause is the pause after an exchange of sketches, as a multiple of the time
// that it took. It binds only where a tick is short for so many series.
const sketchesPause = 20

func (g *Guard) exchange() {
	others, began := g.opts.Cluster.Peers(), time.Now()
	withSketches := g.opts.Now().Sub(g.sketchesAt).Abs() >= sketchesPause*g.sketchesTook
	for _, t := range g.allTenants() {
		if len(others) == 0 || t.publish(withSketches) != nil || t.gather(others, withSketches) != nil {
			t.peers.summaries.Store(nil)
		}
	}
	if withSketches {
		g.sketchesAt, g.sketchesTook = g.opts.Now(), time.Since(began)
	}
}

func (t *tenant) publish(withSketches bool) error {
	if withSketches {
		sketches, err := t.tracker.MarshalBinary()
		if err == nil {
			err = t.link.Publish(sketchesShelf, sketches)
		}
		if err != nil {
			return err
		}
		t.peers.published = time.Now().UnixNano()
	}
	rules, err := t.ledger.RuleTotals()
	if err != nil {
		return err
	}
	s := summary{
		Rewrites: t.guard.currentRules().RewritesDigest(), Sketches: t.peers.published, Exact: t.ledger.Health().Exact,
		Total: t.ledger.Total(), Metrics: t.ledger.Metrics(), Rules: rules,
	}
	if t.isOwner() {
		s.Merging, s.Records = new(t.merger().Status()), map[uint8][]byte{}
		t.saveFindings(func(kind uint8, data []byte) { s.Records[kind] = data })
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return t.link.Publish(summaryShelf, data)
}

func (t *tenant) gather(others []string, withSketches bool) error {
	var all []summary
	merged := make(map[string]int64, len(others))
	for _, id := range others {
		data, err := t.link.Fetch(summaryShelf, id)
		if err != nil {
			return err
		}
		var s summary
		if json.Unmarshal(data, &s) != nil {
			continue // it has not met the tenant yet
		}
		// Under other rewrites, it may hold values that this guard must not show.
		trusted := s.Rewrites == t.guard.currentRules().RewritesDigest()
		if merged[id] = t.peers.merged[id]; withSketches && merged[id] != s.Sketches {
			t.warnOf(t.mergeSketches(id, trusted))
			merged[id] = s.Sketches
		}
		if owner := t.link.Owner(); owner == nil || owner.ID != id {
			s.Merging = nil
		} else {
			t.followOwner(s.Records, trusted)
		}
		s.Records = nil
		all = append(all, s)
	}
	t.peers.merged = merged
	t.peers.summaries.Store(&all)
	return nil
}

func (t *tenant) followOwner(records map[uint8][]byte, trusted bool) {
	for _, kind := range []uint8{recordFindings, recordAutopilot} {
		if data := records[kind]; data != nil {
			t.warnOf(t.load(kind, data))
		}
	}
	if !trusted {
		t.detector.ForgetValues()
	}
}

func (t *tenant) warnOf(err error) {
	if err != nil {
		t.guard.log.Warn(time.Now(), "Could not take in what another guard has counted", "tenant", t.name, "err", err)
	}
}

func (t *tenant) mergeSketches(member string, trusted bool) error {
	data, err := t.link.Fetch(sketchesShelf, member)
	if err != nil || data == nil {
		return err
	}
	account := t.guard.pools.sketches.NewAccount()
	defer account.Close()
	theirs := cardinality.NewTracker(cardinality.TrackerOptions{Hasher: t.guard.hasher, Memory: account})
	if err := theirs.UnmarshalBinary(data); err != nil {
		return err
	}
	if !trusted {
		theirs.ForgetValues()
	}
	return t.tracker.Merge(theirs)
}

// joinUsage adds what another guard has seen of a metric. Forwarded series are the same at all.
func joinUsage(own, other admission.Usage) admission.Usage {
	own.SamplesPerTick += other.SamplesPerTick
	own.Unaltered = own.Unaltered && other.Unaltered
	return own
}

func (t *tenant) totalUsage() admission.Usage {
	total := t.ledger.Total()
	for _, s := range t.peers.all() {
		total = joinUsage(total, s.Total)
	}
	return total
}

func (t *tenant) usageOf(name string) admission.Usage {
	usage := t.ledger.Metric(name)
	for _, s := range t.peers.all() {
		for _, other := range s.Metrics {
			if other.Name == name {
				usage = joinUsage(usage, other)
			}
		}
	}
	return usage
}

func (t *tenant) usages() map[string]admission.Usage {
	own := t.ledger.Metrics()
	all := make(map[string]admission.Usage, len(own))
	for _, usage := range own {
		all[usage.Name] = usage
	}
	for _, s := range t.peers.all() {
		for _, other := range s.Metrics {
			usage := all[other.Name]
			usage.Name = other.Name
			all[other.Name] = joinUsage(usage, other)
		}
	}
	return all
}

// mergingStatus returns the status of the owner's merger.
func (t *tenant) mergingStatus() merge.Status {
	for _, s := range t.peers.all() {
		if s.Merging != nil {
			return *s.Merging
		}
	}
	return t.merger().Status()
}
