package guard

import (
	"context"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/merge"
)

// keepFlushing sends merged samples, each tenant's on a goroutine of its own so
// that one hung upstream holds up no other.
func (g *Guard) keepFlushing(ctx context.Context) {
	var flushes sync.WaitGroup
	defer flushes.Wait()
	flush := func(t *tenant) {
		if t.hasSources.Load() && t.flushing.CompareAndSwap(false, true) {
			flushes.Go(func() {
				defer t.flushing.Store(false)
				t.flush(ctx)
			})
		}
	}
	ticker := time.NewTicker(g.stepLength())
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case t := <-g.flushDue:
			flush(t)
		case <-ticker.C:
			for _, t := range g.allTenants() {
				flush(t)
			}
		}
	}
}

func (t *tenant) flush(ctx context.Context) { t.whileOwner(ctx, (*merge.Merger).Flush) }

// flushIfDue has the merger flushed before its turn, if it has gathered enough.
func (t *tenant) flushIfDue() {
	select {
	case <-t.merger().Due():
		select {
		case t.guard.flushDue <- t:
		default:
		}
	default:
	}
}
