package analyze

import (
	"fmt"
	"math"
	"slices"

	"github.com/cardguard/cardguard/internal/admission"
	"github.com/cardguard/cardguard/internal/cli/scrape"
	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/metrictype"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// rules takes the series through the guard's own admission, in order of arrival.
// It then does what is the merger's part in a guard: it counts those that coincide.
type rules struct {
	*Analysis
	admission *admission.Controller
	types     *metrictype.Table
	// lastFamily is that of the last TYPE line that types has had.
	lastFamily string

	// A unit is some plain series, or all the parts of a histogram or summary with every source of theirs.
	units []unit
	// unitOf maps the id of a family to its place in units, plus 1.
	unitOf idtable.Table
	// sources has, for each output that passes the merger, how many series lead to it, and one that a rule has changed.
	sources map[series.ID]*sources
	// These are by the name of a rule.
	matched, savedByMerging map[string]int
	exceeded                map[string]bool
}

type unit struct {
	series   []waiting
	isFamily bool
}

type waiting struct {
	line   scrape.Line
	metric *metric
}

type sources struct {
	count      int
	changed    admission.Class
	metric     *metric
	isQuantile bool
}

func newRules(a *Analysis) *rules {
	account := memory.NewBudget(math.MaxInt64 / 8).NewAccount(memory.Series)
	r := &rules{
		Analysis: a, admission: admission.New(admission.Options{Hasher: a.hasher, Series: account, Cache: account}),
		types:   metrictype.NewTable(account),
		sources: map[series.ID]*sources{}, exceeded: map[string]bool{},
		matched: map[string]int{}, savedByMerging: map[string]int{},
	}
	r.admission.SetRules(a.planner, a.opts.Rules.Digest())
	return r
}

func (r *rules) enqueue(w waiting, plan *policy.Plan) {
	const plainAtOnce = 512
	if w.line.Family != r.lastFamily {
		r.lastFamily = w.line.Family
		r.types.Learn(w.line.Family, w.line.Type)
	}
	for _, rule := range plan.Rewrites {
		r.matched[rule.Name]++
	}
	if plan.DroppedBy != nil {
		r.matched[plan.DroppedBy.Name]++
	}
	place, isPart := len(r.units), plan.DroppedBy == nil && plan.Part.Kind != series.NotAPart
	if isPart {
		key := r.hasher.FamilyID(r.hasher.ID(plan.Labels), plan.Labels, plan.Part).Mixed()
		if place = int(r.unitOf.Get(key)); place == 0 {
			r.unitOf.Put(key, uint32(len(r.units)+1))
		}
	} else if place > 0 && (r.units[place-1].isFamily || len(r.units[place-1].series) == plainAtOnce) {
		place = 0
	}
	if place == 0 {
		r.units = append(r.units, unit{isFamily: isPart})
		place = len(r.units)
	}
	r.units[place-1].series = append(r.units[place-1].series, w)
}

// apply offers all series twice if a rule can change labels: only the second time is it
// known which of them coincide with one that comes later.
func (r *rules) apply() error {
	if slices.ContainsFunc(r.planner.Rules(), func(rule *policy.Rule) bool { return rule.Kind == policy.Rewrite || rule.Fold }) {
		if err := r.eachBatch("planning", func(*admission.Batch, []waiting) {}); err != nil {
			return err
		}
		r.admission.Recount()
	}
	err := r.eachBatch("applying rules", r.count)
	r.countMerged()
	return err
}

func (r *rules) eachBatch(work string, decided func(*admission.Batch, []waiting)) error {
	var b admission.Batch
	var sets, replicas []series.Labels
	var buffer series.Labels
	keep := func(ls series.Labels) series.Labels {
		buffer = append(buffer, ls...)
		return buffer[len(buffer)-len(ls):]
	}
	for i, u := range r.units {
		sets, replicas, buffer = sets[:0], replicas[:0], buffer[:0]
		for _, w := range u.series {
			if err := r.read(w.line); err != nil {
				return err
			}
			sets, replicas = append(sets, keep(r.labels)), append(replicas, keep(r.replica))
		}
		// Each unit is a later scrape, so that no refusal holds up the next.
		r.admission.LookUp(&b, series.BatchOf(r.hasher, sets, replicas, int64(i+1)))
		b.Whole = u.isFamily
		r.admission.Decide(&b)
		decided(&b, u.series)
		if b.Clear(); i%(progressEvery/64) == 0 {
			r.opts.Progress(work, 100*i/len(r.units))
		}
	}
	return nil
}

func (r *rules) count(b *admission.Batch, offered []waiting) {
	r.admission.Commit(b)
	for i, class := range b.Classes {
		switch {
		case class.Action == admission.Forward:
			offered[i].metric.forwarded++
		case class.Action == admission.Merge:
			ls, _ := b.Labels(nil, i)
			ls = class.Edit.Apply(nil, ls)
			id := r.hasher.ID(ls)
			if r.sources[id] == nil {
				r.sources[id] = &sources{metric: offered[i].metric, isQuantile: series.PartOf(ls).Kind == series.Quantile}
			}
			if r.sources[id].count++; class.Rule != "" {
				r.sources[id].changed = class
			}
		case class.Refused:
			r.exceeded[class.Rule] = true
		}
	}
}

func (r *rules) countMerged() {
	for _, s := range r.sources {
		switch {
		case s.count == 1:
			s.metric.forwarded++
		case s.isQuantile: // quantiles can't be merged, so none of them arrives
			s.changed.CountMerged(0, s.count)
		default:
			s.metric.forwarded++
			s.changed.CountMerged(s.count, 0)
			r.savedByMerging[s.changed.Rule] += s.count - 1
		}
	}
	r.savedByMerging = r.admission.SavedByMerging(r.savedByMerging)
	changing := r.admission.MergedMetrics(1)
	for _, rule := range r.planner.Rules() {
		r.exceeded[rule.Name] = r.exceeded[rule.Name] || rule.Fold && changing[rule.Name] != nil
	}
}

// report makes exact what a guard estimates: each series has one sample, so samples count series.
func (r *rules) report(limit int) (all []report.Rule, savedByDryRuns int) {
	all, savedByDryRuns = r.admission.Rules(report.Query{Limit: limit}, nil, nil)
	merged := r.admission.MergedMetrics(metrictype.MaxDoubted)
	for i := range all {
		rule := &all[i]
		if rule.SummedGauges, rule.GuessedTypes = r.types.Doubts(r.opts.Rules, merged[rule.Name]); rule.DryRun {
			continue
		}
		dropped := int(rule.DroppedSamples)
		if rule.SeriesSaved = dropped + r.savedByMerging[rule.Name]; rule.Kind == report.Rewrite {
			rule.MatchedSeries = r.matched[rule.Name]
		}
		for j := range rule.Budgets {
			rule.Budgets[j].Refused = int(rule.Budgets[j].RefusedSamples)
		}
	}
	return all, savedByDryRuns
}

func (r *rules) warnings() (warnings []string) {
	all, _ := r.report(1)
	for _, rule := range all {
		switch {
		case rule.MatchedSeries == 0 && len(rule.Budgets) == 0:
			warnings = append(warnings, fmt.Sprintf("The rule %q matched nothing.", rule.Name))
		case rule.DryRun && len(rule.Budgets) > 0 && rule.Budgets[0].Refused > 0:
			warnings = append(warnings, fmt.Sprintf("The limit %q would be exceeded, but is a dry run.", rule.Name))
		}
	}
	return warnings
}
