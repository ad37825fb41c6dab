package guard

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/findings"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/merge"
)

// What each guard of a cluster publishes about a tenant, so that any of them can give the whole report.
const (
	summaryShelf  cluster.Shelf = "summary"
	sketchesShelf cluster.Shelf = "sketches"
)

// summary is small, and published at every tick.
type summary struct {
	// Sketches changes when the guard publishes its sketches.
	Sketches int64                  `json:"sketches"`
	Exact    bool                   `json:"exact"`
	Total    admission.Usage        `json:"total"`
	Metrics  []admission.Usage      `json:"metrics"`
	Rules    []admission.RuleTotals `json:"rules"`

	// The owner adds these.
	Merging *merge.Status    `json:"merging,omitempty"`
	Records map[uint8][]byte `json:"records,omitempty"`
	// Rewrites is the digest of the rewrites under which the records kept their values.
	Rewrites uint64 `json:"rewrites,omitempty"`
}

// peers is what a tenant knows of the other guards.
type peers struct {
	summaries atomic.Pointer[[]summary]
	// rewrites is the digest of the rewrites under which this guard keeps values.
	rewrites atomic.Uint64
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

// keptUnder runs save, and returns the digest of the rewrites under which the values
// that it saved were kept. That is 0 in the middle of a reload.
func (t *tenant) keptUnder(save func()) (rewrites uint64) {
	rewrites = t.peers.rewrites.Load()
	if save(); !t.mayShow(rewrites) {
		return 0
	}
	return rewrites
}

// mayShow reports whether values that were kept under those rewrites are none that this guard hides.
func (t *tenant) mayShow(rewrites uint64) bool {
	return rewrites == t.guard.currentRules().RewritesDigest()
}

// publishSketches puts the digest of their rewrites after them.
func (t *tenant) publishSketches() (err error) {
	var sketches []byte
	rewrites := t.keptUnder(func() { sketches, err = t.tracker.MarshalBinary() })
	if err == nil {
		err = t.link.Publish(sketchesShelf, binary.LittleEndian.AppendUint64(sketches, rewrites))
	}
	return err
}

func (t *tenant) publish(withSketches bool) error {
	if withSketches {
		if err := t.publishSketches(); err != nil {
			return err
		}
		t.peers.published = time.Now().UnixNano()
	}
	rules, err := t.ledger.RuleTotals()
	if err != nil {
		return err
	}
	s := summary{
		Sketches: t.peers.published, Exact: t.ledger.Health().Exact,
		Total: t.ledger.Total(), Metrics: t.ledger.Metrics(), Rules: rules,
	}
	if t.isOwner() {
		s.Merging, s.Records = new(t.merger().Status()), map[uint8][]byte{}
		s.Rewrites = t.keptUnder(func() {
			t.saveFindings(func(kind uint8, data []byte) { s.Records[kind] = data })
		})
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
		if merged[id] = t.peers.merged[id]; withSketches && merged[id] != s.Sketches {
			t.warnOf(t.mergeSketches(id))
			merged[id] = s.Sketches
		}
		if owner := t.link.Owner(); owner == nil || owner.ID != id {
			s.Merging = nil
		} else {
			for kind, data := range s.Records {
				t.loadOwnersRecord(cluster.Record{Kind: kind, Data: data}, s.Rewrites)
			}
		}
		s.Records = nil
		all = append(all, s)
	}
	t.peers.merged = merged
	t.peers.summaries.Store(&all)
	return nil
}

// loadOwnersRecord takes in a record of the owner, without values that this guard may have to hide.
func (t *tenant) loadOwnersRecord(r cluster.Record, rewrites uint64) {
	if r.Kind != recordFindings {
		t.warnOf(t.load(r.Kind, r.Data))
		return
	}
	var err error
	shown := t.mayShow(rewrites)
	if !shown {
		r.Data, err = t.withoutValues(r.Data)
	}
	if err == nil {
		err = t.load(r.Kind, r.Data)
	}
	if t.warnOf(err); shown && !t.mayShow(rewrites) {
		t.detector.ForgetValues() // a reload came in between
	}
}

func (t *tenant) withoutValues(savedFindings []byte) ([]byte, error) {
	d := findings.NewDetector(t.guard.opts.Window)
	if err := d.UnmarshalBinary(savedFindings); err != nil {
		return nil, err
	}
	d.ForgetValues()
	return d.MarshalBinary()
}

func (t *tenant) warnOf(err error) {
	if err != nil {
		t.guard.log.Warn(time.Now(), "Could not take in what another guard has counted", "tenant", t.name, "err", err)
	}
}

func (t *tenant) mergeSketches(member string) error {
	data, err := t.link.Fetch(sketchesShelf, member)
	end := len(data) - 8
	if err != nil || end < 0 {
		return err
	}
	account := t.guard.memory.NewAccount(memory.Sketches)
	defer account.Close()
	theirs := cardinality.NewTracker(cardinality.TrackerOptions{Hasher: t.guard.hasher, Memory: account})
	if err := theirs.UnmarshalBinary(data[:end]); err != nil {
		return err
	}
	rewrites := binary.LittleEndian.Uint64(data[end:])
	shown := t.mayShow(rewrites)
	if !shown {
		theirs.ForgetValues()
	}
	if err = t.tracker.Merge(theirs); shown && !t.mayShow(rewrites) {
		t.tracker.ForgetValues() // a reload came in between
	}
	return err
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
