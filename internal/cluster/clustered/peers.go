package clustered

import (
	"bytes"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/util/throttle"
	"github.com/cardguard/cardguard/internal/window"
)

// tenant is what this guard holds of a tenant, and its link to the others.
type tenant struct {
	stage.Local
	link *cluster.Tenant
	log  *throttle.Log
}

func (t *tenant) warnOfSkipped(err error) {
	if err != nil {
		t.log.Warn(time.Now(), "Skipped a record of another guard", "tenant", t.Name, "err", err)
	}
}

// peers implements [stage.Peers].
type peers struct {
	*tenant
	deployment *deployment
	owner      *ownership
	exchange   *exchange
}

func (p *peers) Journal(kind state.Kind, data []byte) {
	if kind.Is(state.Replicated) {
		p.link.Append(state.Record{Kind: kind, Data: bytes.Clone(data)})
		return
	}
	p.Records.Keep(kind, data)
	if kind.Is(state.HandedOver) {
		p.owner.append(kind, data)
	}
}

func (p *peers) Sync(stalled bool) (stalledElsewhere bool) {
	// Without Valkey the clock is this guard's alone.
	stalledElsewhere, _ = p.link.Step(stalled)
	p.owner.step()
	return stalledElsewhere
}

func (p *peers) IsOwner() bool              { return p.owner.isOwner() }
func (p *peers) Summaries() []stage.Summary { return p.exchange.heard().summaries }
func (p *peers) Purge()                     { p.owner.outdated.Store(true) }
func (p *peers) HandOver()                  { p.owner.handOver() }

func (p *peers) Forget() {
	p.deployment.remove(p)
	p.link.Forget()
}

// logReplica applies the tenant's log to this guard's state.
type logReplica struct{ *tenant }

func (t logReplica) Clock() (ticks float64, slice uint64) {
	now := t.Local.Clock.Now()
	return now, uint64(now) / window.TicksPerSlice
}

func (t logReplica) MoveClock(ticks float64) { t.Records.MoveClock(ticks) }

func (t logReplica) Keep(r state.Record) { t.Records.Keep(r.Kind, r.Data) }

func (t logReplica) Apply(r state.Record) {
	if !r.Kind.Is(state.Replicated) {
		return
	}
	if r.Kind == state.Admission {
		if now, err := admission.ClockOf(r.Data); err == nil {
			t.MoveClock(now)
		}
	}
	err := t.Records.Import(r.Kind, r.Data, 0)
	t.warnOfSkipped(err)
	if err == nil {
		t.Keep(r)
	}
}

func (t logReplica) Save(emit func(state.Record)) {
	t.Records.Export(state.Replicated, asRecords(emit))
}

func asRecords(emit func(state.Record)) state.Emit {
	return func(kind state.Kind, data []byte) { emit(state.Record{Kind: kind, Data: data}) }
}
