package guard

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// withDoubts names each rule's gauges that are added up, and its types that are guesses.
func (v view) withDoubts(rules []report.Rule) []report.Rule {
	merged := v.t.admission.MergedMetrics(metrictype.MaxDoubted)
	for i := range rules {
		rules[i].SummedGauges, rules[i].GuessedTypes = v.t.merging.Types().Doubts(v.t.guard.currentRules(), merged[rules[i].Name])
	}
	return rules
}

// mergingWarnings says what keeps merged samples from the storage.
func (v view) mergingWarnings() (all []string) {
	if queue := v.merging.Queue; queue.Behind {
		all = append(all, "The upstream takes merged samples too slowly. They are two scrapes behind, so senders wait, and keep their samples.")
	} else if queue.RefusedWith != 0 {
		all = append(all, fmt.Sprintf("The upstream refuses merged samples with status %d: %d so far.", queue.RefusedWith, queue.Refused))
	}
	if starved := slices.Sorted(maps.Keys(v.merging.OutOfMemory)); len(starved) > 0 {
		names := head(starved, 5)
		if names[0] == "" {
			names = append(names[1:], "new metrics")
		}
		all = append(all, "Merging has filled --memory.limit, so new sources are dropped, of "+strings.Join(names, ", ")+".")
	}
	return all
}

func (v view) metricWarnings(name string) []string {
	if dropped := v.droppedForMemory(name); dropped > 0 {
		warning := fmt.Sprintf("Merging this metric has filled --memory.limit. Its new sources are dropped: %d samples so far.", dropped)
		return append([]string{warning}, v.merging.Warnings[name]...)
	}
	return v.merging.Warnings[name]
}

func (v view) droppedForMemory(metric string) uint64 {
	return v.merging.OutOfMemory[series.PartOfName(metric).Family]
}

// explainMerging adds what only the aggregator knows of a series that admission lets through.
func (v view) explainMerging(offered series.Labels, e report.Explanation) report.Explanation {
	forwarded, err := policy.ParseSeries(e.As)
	if err != nil || e.Verdict == report.Dropped || e.Verdict == report.Forwarded && e.Rule == "" {
		return e
	}
	metric := forwarded.Metric()
	switch {
	case v.droppedForMemory(metric) > 0 && !v.t.merging.MayHave(offered, forwarded):
		e.Verdict, e.As = report.Dropped, ""
		e.Reason = "Merging " + metric + " has filled --memory.limit, so its new sources are dropped. Those that were flowing go on."
	case e.Verdict == report.Merged && series.PartOf(forwarded).Kind == series.Quantile && v.merging.Withheld[metric] > 0:
		e.Verdict, e.As = report.Dropped, ""
		e.Reason = "Under the rules it has the same labels as another series, and quantiles can't be merged. The summary's _sum and _count are."
	}
	return e
}
