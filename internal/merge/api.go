package merge

import (
	"context"
	"log/slog"
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// Options configures a [Merger].
type Options struct {
	Hasher series.Hasher
	Window time.Duration
	// Memory may be shared. Close gives back what the merger took.
	Memory  *memory.Account
	Storage upstream.Storage
	Types   *Types
	// Journal gets records for [Merger.Load], and must have written each when it
	// returns. It is called without the merger's lock, and may be nil.
	Journal func(record []byte)
	Logger  *slog.Logger
	// Now tells the time between two ticks. Nil means [time.Now].
	Now func() time.Time
}

// Route is what becomes of a source's entry.
type Route uint8

// The routes.
const (
	// Pass: it coincides with no other, and is forwarded at once.
	Pass Route = iota
	// Merge: it leaves the request, and goes into a merged series.
	Merge
	// Drop: there is no memory for it, or it is a quantile that coincides with another.
	Drop
)

// Source is an entry that a rule changed, or that coincides with such an entry.
type Source struct {
	Entry int
	// Edit is empty or nil for an untouched series.
	Edit   *series.Edit
	EditID uint64
	// Rule is the last rewrite or fold that changed it.
	Rule string
	// Shared says that an untouched series has been flowing under the output's labels,
	// unseen by the merger. That series comes as a Source from now on.
	Shared bool
	// Route is set by [Merger.Route].
	Route Route
}

// Batch is the sources of one request. It can be used again after Commit or Abort,
// and its Request must not be released before then.
type Batch struct {
	Request *remotewrite.Request
	From    upstream.Sender
	Sources []Source
}

// Status is a merger's share of the reports. Its maps are read-only.
type Status struct {
	// Saved counts for each rule the series that merging keeps from the storage.
	Saved map[string]int
	// Pending counts the merged samples that wait for the upstream.
	Pending int
	// Failing is true while the upstream doesn't take them.
	Failing bool
	// Refused counts the merged samples that the upstream has refused for good.
	Refused uint64
	// Dropped counts the entries that were dropped for lack of memory.
	Dropped uint64
	// MemoryFull is true if one was within the last quarter window.
	MemoryFull bool
	// Warnings holds sentences about a metric, by its forwarded name.
	Warnings map[string][]string
}

// Merger merges the series of one tenant. It is safe for concurrent use.
type Merger struct{}

// New returns an empty merger.
func New(Options) *Merger { return &Merger{} }

// Route sets each source's Route. An error calls for a 503, and for neither Commit nor Abort.
func (m *Merger) Route(b *Batch) error { return nil }

// Commit takes in the merged samples of a batch that the sender will not send again.
func (m *Merger) Commit(b *Batch) {}

// Abort ends a batch that the sender may send again.
func (m *Merger) Abort(b *Batch) {}

// NoteRefused says that a limit refused a series, which is therefore not new should it become a source.
func (m *Merger) NoteRefused(id series.ID) {}

// NoteTarget says that a series with these offered labels has arrived. Call it about once
// a slice for series that are no sources, if the tenant has a rewrite or a fold. Otherwise a target
// is watched only from its first source on, and a fold misses the first values of a quarter window.
func (m *Merger) NoteTarget(offered series.Labels, replica uint64) {}

// SetRules takes new rules, and the names of the tenant's live ones.
func (m *Merger) SetRules(r *policy.Rules, active []string) {}

// Release gives up an output, because an untouched series is forwarded under its labels
// from now on. It is cheap for an output that the merger doesn't have.
func (m *Merger) Release(output series.ID) {}

// Advance moves the tenant's clock, and forgets silent sources.
func (m *Merger) Advance(tick uint64) {}

// Flush closes the slots that have waited long enough, and sends what is in the outboxes, once.
func (m *Merger) Flush(ctx context.Context) {}

// Due receives when there is enough to send that Flush should not wait for its turn.
func (m *Merger) Due() <-chan struct{} { return nil }

// Drain closes every open slot and flushes, for a clean stop.
func (m *Merger) Drain(ctx context.Context) {}

// IsMerged reports whether a source is merged with others, in any replica.
func (m *Merger) IsMerged(id series.ID, editID uint64) bool { return false }

// Status is cheap, and at most a tick old.
func (m *Merger) Status() Status { return Status{} }

// Save emits records for [Merger.Load]. Only a clean save, after Drain, keeps totals.
func (m *Merger) Save(clean bool, emit func(record []byte)) {}

// Load applies a record of Save or Journal. Records may come twice, and in any order.
func (m *Merger) Load(record []byte) error { return nil }

// Close gives back the merger's memory.
func (m *Merger) Close() {}
