package guard

import (
	"time"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
)

// Stats implements report.Source.
func (g *Guard) Stats() report.Stats {
	s := report.Stats{
		Samples: report.Samples{
			Forwarded: g.samples.forwarded.Load(), Dropped: g.samples.dropped.Load(),
			Merged: g.samples.merged.Load(), Failed: g.samples.failed.Load(),
		},
		InvalidSeries:  g.invalidSeries.Load(),
		MemoryFull:     g.tenantsFull(),
		StateFailing:   g.folder.failing(),
		HistoryFailing: g.history.Failing(),
		Cluster:        g.opts.Deployment.Status(),
	}
	addShare := func(name string, used int64) {
		s.Memory = append(s.Memory, report.MemoryShare{Name: name, Used: used, Size: used + g.memory.Ample()})
	}
	for part := range memory.Parts {
		addShare(part.String(), g.memory.UsedBy(part))
	}
	addShare("other", g.memory.Unaccounted())
	for _, t := range g.tenants.all() {
		merging := t.merging.Status()
		s.MergedPending += merging.Queue.Pending
		s.MergedRefused += merging.Queue.Refused
		s.MemoryFull = s.MemoryFull || len(merging.OutOfMemory) > 0 || t.admission.Health().MemoryFull
	}
	return s
}

func (g *Guard) clusterDown() bool {
	status := g.opts.Deployment.Status()
	return status != nil && !status.Up
}

func (g *Guard) tenantsFull() bool {
	at := g.tenantsFullAt.Load()
	return at != 0 && g.opts.Now().Sub(time.Unix(0, at)).Abs() < window.Slice(g.opts.Window)
}

// warnings says what weakens the guard for this tenant right now.
func (v view) warnings() (all []string) {
	warn := func(when bool, sentence string) {
		if when {
			all = append(all, sentence)
		}
	}
	t, merging := v.t, v.merging
	warn(t.guard.clusterDown(),
		"The cluster's Valkey is not answering. Flowing series pass and limits hold at each guard, but together they may admit more.")
	warn(t.clock.Failing() || merging.Queue.Failing,
		"The upstream is failing. Senders keep their samples and retry, and no series expires meanwhile.")
	warn(t.admission.Health().MemoryFull,
		"The guard is at --memory.limit. Flowing series still pass; new ones pass untracked, or are refused where a rule needs to count them.")
	all = append(all, v.mergingWarnings()...)
	warn(!t.counts.tracker.Complete(), "Some metrics are not listed, or the figures of their labels are rough: memory is short, or many metrics explode at once.")
	warn(t.guard.folder.failing(), "The state folder can't be written. After a restart, limits would admit in order of arrival.")
	warn(t.guard.history.Failing(), "The history can't be written, so it will have a gap. The guard's log has the cause.")
	return all
}
