package stage

import (
	"context"
	"time"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/remotewrite"
)

// Alone returns the deployment of a single guard, which owns every tenant.
func Alone() Deployment { return alone{} }

type alone struct{}

func (alone) Stages(l Local) Stages {
	return Stages{Admitter: localAdmitter{l.Admission}, Aggregator: l.Merging, Peers: noPeers{l.Records}}
}

func (alone) Join(own uint64) (uint64, error) { return own, nil }
func (alone) Leave()                          {}
func (alone) Tenants([]string) []string       { return nil }
func (alone) KeepLeases()                     {}
func (alone) Exchange(time.Time)              {}
func (alone) Parallelism() int                { return 1 }
func (alone) Status() *report.Cluster         { return nil }

type localAdmitter struct{ admission *admission.Controller }

func (a localAdmitter) Admit(_ context.Context, w *Write) (failure remotewrite.Answer, ok bool) {
	a.admission.LookUp(&w.Admitted, w.Request.Batch())
	for again := true; again; again = w.Admitted.Await() {
		a.admission.Decide(&w.Admitted)
	}
	return failure, true
}

func (a localAdmitter) Withdraw(w *Write) { a.admission.Withdraw(&w.Admitted) }

type noPeers struct{ records Records }

func (p noPeers) Journal(kind state.Kind, data []byte) { p.records.Keep(kind, data) }
func (noPeers) Sync(bool) bool                         { return false }
func (noPeers) IsOwner() bool                          { return true }
func (noPeers) Summaries() []Summary                   { return nil }
func (noPeers) Purge()                                 {}
func (noPeers) HandOver()                              {}
func (noPeers) Forget()                                {}
