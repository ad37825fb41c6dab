// Package stage defines the parts of the pipeline that differ between a guard that
// works alone and one in a cluster, and has those of the first. The pipeline, in
// package guard, sees only the interfaces. Package clustered has the other implementation.
package stage

import (
	"context"
	"net/http"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/rulestats"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/teams"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/remotewrite"
)

// Write is one request on its way through the stages. It can be used again after Clear.
type Write struct {
	Request *remotewrite.Request
	From    upstream.Sender
	// WasRelayed is true if it came from another guard, and so must go to none.
	WasRelayed bool

	// Admitted has the class of each entry, once the Admitter is done.
	Admitted admission.Batch
	// Sources lists, in order, the entries that are for the Aggregator.
	Sources []int

	// MergedSamples were merged here, and RelayedSamples handed to another guard.
	MergedSamples, RelayedSamples uint64
	// RelayRefusal is that guard's answer, if it refused some of them for good.
	RelayRefusal remotewrite.Answer

	routing routing
}

// Clear lets go of the request, and keeps the buffers.
func (w *Write) Clear() {
	w.Admitted.Clear()
	w.routing.clear()
	*w = Write{Admitted: w.Admitted, Sources: w.Sources[:0], routing: w.routing}
}

// Unavailable is the answer that makes a sender try again.
func Unavailable(reason string) remotewrite.Answer {
	return remotewrite.Answer{Status: http.StatusServiceUnavailable, Body: []byte(reason + "\n")}
}

// Admitter decides which series of a write are forwarded.
type Admitter interface {
	// Admit fills in w.Admitted. Unless ok, the sender gets failure and nothing is forwarded.
	Admit(ctx context.Context, w *Write) (failure remotewrite.Answer, ok bool)
	// Withdraw takes back the places that Admit gave, for a sender that the upstream doesn't know.
	Withdraw(w *Write)
}

// Aggregator merges the series that have the same labels under the rules.
type Aggregator interface {
	// Route takes w.Sources out of the request, or leaves them in under their new labels.
	Route(ctx context.Context, w *Write) (failure remotewrite.Answer, ok bool)
	// Commit or Abort ends every admitted write: Abort if its sender will send it again.
	Commit(w *Write)
	Abort(w *Write)
	// Advance is called at every tick, and Flush at least every second.
	Advance()
	Flush(ctx context.Context)
	// Drain sends all that it can, for a clean stop.
	Drain(ctx context.Context)
	// Status covers the whole tenant, wherever it is merged.
	Status() MergingStatus
}

// Peers is a tenant's dealings with the other guards.
type Peers interface {
	// Journal writes a record to disk, and sends it where its kind says.
	Journal(kind state.Kind, data []byte)
	// Sync runs at every step. It tells the others whether this guard holds the
	// tenant's clock still, and returns whether one of them does.
	Sync(stalled bool) (stalledElsewhere bool)
	// IsOwner reports whether this is the one guard that raises the tenant's findings.
	IsOwner() bool
	// Summaries returns what each of the others has lately counted.
	Summaries() []Summary
	// Purge replaces what the others were sent, after label values were forgotten.
	Purge()
	// HandOver leaves the tenant to the others at a clean stop. Forget is for a tenant that has nothing left.
	HandOver()
	Forget()
}

// Stages are one tenant's.
type Stages struct {
	Admitter   Admitter
	Aggregator Aggregator
	Peers      Peers
}

// Summary is what one guard has counted of a tenant, beside its sketches.
type Summary struct {
	Exact   bool                `json:"exact"`
	Total   admission.Usage     `json:"total"`
	Metrics []admission.Usage   `json:"metrics"`
	Rules   []*rulestats.Totals `json:"rules"`
	Teams   teams.Rates         `json:"teams"`
	Answers report.Answers      `json:"answers"`
	// LastSample is when the last write came, in Unix milliseconds.
	LastSample int64 `json:"last_sample"`
}

// Local is what one guard holds of a tenant. The stages are built on it.
type Local struct {
	Name      string
	Clock     *window.Clock
	Admission *admission.Controller
	Merging   *Merging
	Records   Records
}

// Records is the state of a tenant, as records.
type Records interface {
	// Keep writes a record to this guard's disk.
	Keep(kind state.Kind, data []byte)
	// Export emits, for another guard, the records that have a trait, apart from the aggregator's.
	// It returns the digest of the rewrites under which their label values were kept.
	Export(with state.Trait, emit state.Emit) (rewrites uint64)
	// Import takes in another guard's record, without the label values that this guard may have to hide.
	Import(kind state.Kind, data []byte, rewrites uint64) error
	// MoveClock moves the tenant's clock forward, and all that expires by it.
	MoveClock(now float64)
	Summary() Summary
}

// Deployment is the guards among which this one works.
type Deployment interface {
	// Join offers a seed for the ids of series, and returns the one to use.
	Join(own uint64) (seed uint64, err error)
	Leave()
	// Stages returns those of a new tenant.
	Stages(Local) Stages
	// Tenants announces this guard's tenants, and returns those of all. It runs at every step.
	Tenants(own []string) (all []string)
	// KeepLeases runs at every step too, but apart from Tenants, which can hang for seconds.
	KeepLeases()
	// Exchange shares what each guard has counted. It runs at every tick.
	Exchange(now time.Time)
	// Parallelism is how many tenants to step at once.
	Parallelism() int
	// Status is nil for a guard that works alone.
	Status() *report.Cluster
}
