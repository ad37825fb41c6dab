package merge

import (
	"maps"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

// newSources decides whether a source is surely new, so that its first value is a rise: its
// rule and its target have been watched for a slice, and it has not been here before.
type newSources struct {
	// ruleSince holds the tick from which each rule has been watched. Untouched series have the name "".
	ruleSince map[string]uint32
	targets   map[uint64]watch
	// known remembers the series that have been here and are no sources now, and the outputs
	// of those that passed. The oldest filter comes first.
	known []filter
	// forgot is a tick at which a series was noted that is no longer remembered, or 0.
	forgot uint32
}

// watch is the ticks between which a target has been heard of.
type watch struct {
	since, last uint32
	// firstScrape is the timestamp at which it came first, or under new labels. It is never if that was missed.
	firstScrape int64
	// hasFailed says that this scrape failed, so that the next to bring a source takes its place. That is noted again in each slice.
	hasFailed bool
	// lastFailure is the tick of the last failed scrape that was noted.
	lastFailure uint32
}

type filter struct {
	*cardinality.Bloom
	capacity, held int
	written        uint32
}

const (
	// A target is heard of at least every other slice.
	targetTicks = 3*window.TicksPerSlice + window.TicksPerSlice/2

	firstFilter, largestFilter = 1 << 10, 1 << 19
	maxFilters                 = 5
	watchBytes                 = mapEntryBytes + 16
	// A false positive costs one source its first value.
	filterError = 1e-4
)

var targetLabels = []string{"instance", "job"}

// addressOf is the same in all replicas, and targetOf is not.
func addressOf(b *series.Batch, entry int) uint64 { return b.Terms(entry, targetLabels) }
func targetOf(b *series.Batch, entry int) uint64 {
	return addressOf(b, entry) + b.Entries[entry].Replica
}

// sourceKey stands for a source, and can be made from a row and from a [passthrough] alike.
func sourceKey(passthroughKey uint64, fingerprint uint32) uint64 {
	return passthroughKey ^ uint64(fingerprint)<<1
}

func (k groupKey) sourceKey(member uint64) uint64 {
	return sourceKey(k.passthroughKey(), k.fingerprint(member))
}

func (n *newSources) size() int {
	size := len(n.targets) * watchBytes
	for _, f := range n.known {
		size += f.Bytes()
	}
	return size
}

// setRules starts the watch of new rules, and of all if the rewrites of the files have changed.
func (n *newSources) setRules(names []string, rewritesChanged bool, tick uint32) {
	since := make(map[string]uint32, len(names)+1)
	for _, name := range append([]string{""}, names...) {
		if before, known := n.ruleSince[name]; known && !rewritesChanged {
			since[name] = before
		} else {
			since[name] = tick
		}
	}
	n.ruleSince = since
}

func (n *newSources) noteTarget(key uint64, timestamp int64, tick uint32, account *memory.Account) {
	w, known := n.targets[key]
	if known && tick <= w.last || !known && !account.HasSpareRoom(watchBytes) {
		return
	}
	if !known || tick-w.last > targetTicks {
		w.since, w.firstScrape = tick, timestamp
	}
	w.last = tick
	n.targets[key] = w
}

// isFirstScrape reports whether a sample came with all the counters that the target had by then, however old.
// Exporters that stamp their own samples are up to a minute behind.
func (n *newSources) isFirstScrape(target uint64, timestamp, interval int64, c *clock) bool {
	w, known := n.targets[target]
	if w.hasFailed && timestamp > w.firstScrape && timestamp < w.firstScrape+(targetTicks+1)*c.tick {
		w.firstScrape, w.hasFailed = timestamp, false
		n.targets[target] = w
	}
	return known && timestamp > w.firstScrape-aheadTolerance && timestamp < w.firstScrape+interval-interval/10
}

func (n *newSources) expire(tick uint32) {
	maps.DeleteFunc(n.targets, func(_ uint64, w watch) bool { return tick-w.last > targetTicks })
}

// hasWatched reports whether an old source under that rule and target would have come by now.
func (n *newSources) hasWatched(rule string, target uint64, tick uint32) bool {
	ruleSince, ruleKnown := n.ruleSince[rule]
	w, targetKnown := n.targets[target]
	return ruleKnown && targetKnown && tick-max(ruleSince, w.since, n.forgot) >= window.TicksPerSlice
}

// wasSteady reports whether all rules have seen a slice of good scrapes of a target, so that a failed one hides no old source.
// A failure is noted up to a slice late.
func (n *newSources) wasSteady(w watch, tick uint32) bool {
	since := max(w.since, w.lastFailure, n.forgot)
	for _, ruleSince := range n.ruleSince {
		since = max(since, ruleSince)
	}
	return tick-since >= 2*window.TicksPerSlice
}

func (n *newSources) isKnown(key uint64) bool {
	return slices.ContainsFunc(n.known, func(f filter) bool { return f.Has(key) })
}

func (n *newSources) remember(key uint64, tick uint32, account *memory.Account) {
	if last := len(n.known) - 1; last < 0 || n.known[last].held >= n.known[last].capacity {
		n.addFilter(account)
	}
	f := &n.known[len(n.known)-1]
	f.written = tick
	if !f.Add(key) {
		f.held++
	}
}

// addFilter makes a larger one while there is memory, and forgets the oldest.
func (n *newSources) addFilter(account *memory.Account) {
	capacity := firstFilter
	if len(n.known) > 0 {
		capacity = min(max(8*n.known[len(n.known)-1].capacity, firstFilter), largestFilter)
	}
	for capacity > firstFilter && !account.HasSpareRoom(4*capacity) {
		capacity /= 2
	}
	if len(n.known) == maxFilters {
		n.forgot, n.known = n.known[0].written, slices.Delete(n.known, 0, 1)
	}
	n.known = append(n.known, filter{Bloom: cardinality.NewBloom(capacity, filterError), capacity: capacity})
}

func (n *newSources) records() (all [][]byte) {
	for _, f := range n.known {
		var w record.Writer
		bits, _ := f.MarshalBinary() // it has no field that can fail
		w.Byte(recordKnown)
		w.Number(uint64(f.capacity))
		w.Number(uint64(f.held))
		w.Bytes(bits)
		all = append(all, w.Data())
	}
	return all
}

func (n *newSources) read(r *record.Reader) {
	f := filter{Bloom: new(cardinality.Bloom), capacity: int(min(r.Number(), largestFilter)), held: int(min(r.Number(), largestFilter))}
	if err := f.UnmarshalBinary(r.Bytes()); err != nil {
		r.Fail(err)
	} else if len(n.known) < maxFilters {
		n.known = append(n.known, f)
	}
}
