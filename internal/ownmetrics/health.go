package ownmetrics

import "github.com/cardguard/cardguard/internal/report"

var (
	samples        = describe("samples_total", "Samples received, each counted once by what became of it.", "outcome")
	invalidSeries  = describe("invalid_series_total", "Series left out of a request because their labels are invalid.")
	reloadOK       = describe("config_last_reload_successful", "Whether the last load of the rules files succeeded.")
	memoryFull     = describe("memory_full", "Whether the memory limit makes the guard leave something untracked.")
	memoryUsed     = describe("memory_used_bytes", "Bytes in use in one share of the memory limit.", "share")
	memoryShare    = describe("memory_share_bytes", "Size of one share of the memory limit.", "share")
	stateFailing   = describe("state_failing", "Whether writes to the state folder fail.")
	historyFailing = describe("history_failing", "Whether writes to the history fail.")
	mergedPending  = describe("merged_samples_pending", "Merged samples that wait for the upstream.")
	mergedRefused  = describe("merged_samples_refused_total", "Merged samples that the upstream has refused for good.")
	clusterUp      = describe("cluster_up", "Whether this guard reaches the Valkey that it shares with others.")
	clusterMembers = describe("cluster_members", "Guards that share this guard's Valkey, itself included.")
)

func collectHealth(out sink, source report.Source) {
	stats := source.Stats()
	out.counter(samples, stats.Samples.Forwarded, "forwarded")
	out.counter(samples, stats.Samples.Dropped, "dropped")
	out.counter(samples, stats.Samples.Merged, "merged")
	out.counter(samples, stats.Samples.Failed, "failed")
	out.counter(invalidSeries, stats.InvalidSeries)
	out.flag(reloadOK, source.RulesStatus().Error == "")
	out.flag(memoryFull, stats.MemoryFull)
	out.flag(stateFailing, stats.StateFailing)
	out.flag(historyFailing, stats.HistoryFailing)
	out.gauge(mergedPending, float64(stats.MergedPending))
	out.counter(mergedRefused, stats.MergedRefused)
	for _, share := range stats.Memory {
		out.gauge(memoryUsed, float64(share.Used), share.Name)
		out.gauge(memoryShare, float64(share.Size), share.Name)
	}
	if stats.Cluster != nil {
		out.flag(clusterUp, stats.Cluster.Up)
		out.gauge(clusterMembers, float64(stats.Cluster.Members))
	}
}
