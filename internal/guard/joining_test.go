package guard

import (
	"context"
	"testing"

	"github.com/cardguard/cardguard/e2e/harness"
)

func TestAGuardThatJoinsAClusterLastKeepsItsFlowingSeries(t *testing.T) {
	r := newRig(t, alone, limitOf(100))
	r.wantSeries(r.scrape(users(1, 150)), users(1, 100))
	r.check(r.guards[0].Close(context.Background()))
	single := r.folders[0]

	// The empty guard starts first, and an explosion takes all its room.
	r.guards, r.folders, r.opener = nil, nil, joining(t, harness.StartValkey(t).URL)
	r.addGuard(t.TempDir())
	r.keep(2*testWindow, users(1001, 1200))
	r.addGuard(single)
	r.restart()
	for range r.guards {
		r.wantSeries(r.scrape(users(1, 150)), users(1, 100))
	}
	for len(r.guards) > 0 {
		r.stopGuard(0) // before Valkey
	}
}
