// Package recommend writes the rules that drop and merge what no query needs.
//
// A rule's selectors and labels come from the queries alone, so it also holds for series
// that come later. The series only decide which rules are worth having, and what each saves.
package recommend

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/prometheus/prometheus/promql/parser"

	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/internal/usage/inventory"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Options are the user's choices.
type Options struct {
	DryRun bool `json:"dry_run,omitempty"`
	// MinSaving is the fewest series that a rule must save.
	MinSaving int `json:"min_saving,omitempty"`
	// Keep holds selectors of series to leave alone, and KeepLabels names labels never to merge away.
	Keep       []string `json:"keep,omitempty"`
	KeepLabels []string `json:"keep_labels,omitempty"`
}

// Validate finds the mistakes for which Advise would fail.
func (o Options) Validate() error {
	_, err := o.selectors()
	return err
}

func (o Options) selectors() (keep []usage.Selector, _ error) {
	for _, name := range o.KeepLabels {
		if name == "" || strings.ContainsAny(name, ", ") {
			return nil, fmt.Errorf("%q is not one label to keep", name)
		}
	}
	for _, text := range o.Keep {
		matchers, err := parser.NewParser(parser.Options{}).ParseMetricSelector(text)
		if err != nil {
			return nil, fmt.Errorf("%q is not a selector of series to keep: %w", text, err)
		}
		keep = append(keep, matchers)
	}
	return keep, nil
}

// Tenant is what is known of one tenant's series.
type Tenant struct {
	Name string
	// Scoped is true if the rules must name the tenant.
	Scoped  bool
	Metrics []inventory.Metric
	Hasher  series.Hasher
	// Rules are those in force. Earlier recommendations among them are made anew.
	Rules         *policy.Rules
	ReplicaLabels []string
	TeamLabel     string
	// TypeOf says how a metric merges where no entry under "merges" does.
	TypeOf func(metric string) usage.Type
	// Offered returns a metric's series where they are counted better than by the sample, or 0. It may be nil.
	Offered func(inventory.Metric) int
	// Secret keeps selectors from being matched against values that recommended rules
	// remove. Otherwise whoever chose the queries could spell those out from the counts.
	Secret bool
}

// neverTouched are read by people and by rulers without any query saying so.
var neverTouched = []string{"up", "ALERTS_FOR_STATE"}

// adviser works through one tenant's metrics.
type adviser struct {
	Options
	tenant  Tenant
	queries *usage.Set
	keep    []usage.Selector
	loader  *loader
	survey  survey

	proposals []*proposal
	series    float64
	exact     bool
	unsampled int
}

// Advise returns the rules for a tenant. It fails only for a mistake in opts.
func Advise(queries *usage.Set, tenant Tenant, opts Options) (report.Recommendations, error) {
	a := &adviser{Options: opts, tenant: tenant, queries: queries, loader: newLoader(tenant), exact: true}
	keep, err := opts.selectors()
	if err != nil {
		return report.Recommendations{}, err
	}
	for _, s := range keep {
		a.keep = append(a.keep, s.Without(usage.LabelsNamed(tenant.ReplicaLabels...)))
	}
	a.survey = a.loader.survey()
	for _, metric := range tenant.Metrics {
		t := a.loader.load(metric)
		a.series += t.count(t.all(), usage.AllLabels)
		if a.exact = a.exact && t.share == 1; t.share < 1 && len(t.rows) == 0 && !t.someDropped {
			a.unsampled++
		}
		if len(t.rows) > 0 && !slices.Contains(neverTouched, t.name) && !a.survey.renamed[t.name] {
			a.adviseOn(t)
		}
	}
	return a.finish(), nil
}

func (a *adviser) adviseOn(t *table) {
	uses, readers := a.usesOf(t)
	if len(uses) == 0 {
		if p := (&proposal{metrics: []string{t.name}, family: t.family, unread: true}); !a.isConverted(t) {
			a.proposals = append(a.proposals, p.measured(t, t.all()))
		}
		return
	}
	rows := t.all()
	if drop, read := dropUnread(t, uses); drop != nil && a.isWorthIt(drop) {
		drop.readers = readers
		a.proposals, rows = append(a.proposals, drop), read
	}
	for _, merge := range a.merges(t, uses, rows) {
		merge.readers = readers
		a.proposals = append(a.proposals, merge)
	}
}

func (a *adviser) isWorthIt(p *proposal) bool { return p.saving() >= max(a.MinSaving, 1) }

// isConverted reports whether a metric may be a native histogram that the storage turns into a classic one that is read.
func (a *adviser) isConverted(t *table) bool {
	return !t.has(series.QuantileLabel) && slices.ContainsFunc(series.NamesOfParts(t.name), func(part string) bool {
		return part != t.name && a.queries.Names(part) && !a.survey.names[part]
	})
}

// dropUnread proposes to drop the series that no selector matches, and returns the others.
func dropUnread(t *table, uses []*use) (_ *proposal, read []int) {
	var unread []int
	for _, c := range t.classes(t.all(), selectorsOf(uses)) {
		if len(c.matched) == 0 {
			unread = c.rows
		} else {
			read = append(read, c.rows...)
		}
	}
	if len(unread) == 0 {
		return nil, nil
	}
	wider := withoutCovered(uses, func(*use, *use) bool { return true })
	return (&proposal{metrics: []string{t.name}, except: selectorsOf(wider)}).measured(t, unread), read
}

func (a *adviser) finish() report.Recommendations {
	r := report.Recommendations{
		Tenant: a.tenant.Name, Queries: len(a.queries.Queries), Series: int(math.Round(a.series)), Exact: a.exact,
		Proposals: []report.Proposal{}, Doubts: []report.QueryNote{}, SavedByTeam: map[string]int{},
	}
	if a.unsampled > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%d metrics are left alone and not counted, since there was no memory to sample their series.", a.unsampled))
	}
	for _, d := range a.queries.Doubts {
		if d.Everything {
			d.Reason += "; it might read any series, so all are kept"
		}
		r.Doubts = append(r.Doubts, report.QueryNote{Name: d.Query.Name, Source: d.Query.Source, Expr: d.Query.Expr, Reason: d.Reason})
	}

	proposals := a.groupUnread()
	for _, p := range proposals {
		p.name = p.nameFor(a.tenant.Name)
	}
	slices.SortFunc(proposals, func(p, q *proposal) int { return cmp.Or(q.saving()-p.saving(), strings.Compare(p.name, q.name)) })
	file := rulesFile{dryRun: a.DryRun, tenant: a.tenant}
	byTeam := map[string]float64{}
	for i, p := range proposals {
		if !file.add(p) {
			r.Warnings = append(r.Warnings, fmt.Sprintf("The %d smallest rules are left out, since a rules file may have only 4 MiB.", len(proposals)-i))
			break
		}
		alone := rulesFile{dryRun: a.DryRun, tenant: a.tenant}
		alone.add(p)
		enforced := a.loader.enforced[p.name]
		r.Proposals = append(r.Proposals, report.Proposal{
			Name: p.name, Action: p.action(), Metrics: p.metrics, Series: int(math.Round(p.series)), SeriesSaved: p.saving(), Reason: p.reason(),
			Readers: append([]string{}, p.readers[:min(len(p.readers), maxReaders)]...), Queries: len(p.readers), Enforced: enforced, Rule: alone.body(),
		})
		if r.SeriesSaved += p.saving(); enforced {
			r.AlreadySaved += p.saving()
			continue
		}
		for team, saved := range p.byTeam {
			byTeam[team] += saved
		}
	}
	for team, saved := range byTeam {
		r.SavedByTeam[team] = int(math.Round(saved))
	}
	r.Rules = header(r, a.loader.others != nil) + file.body()
	return r
}

// maxReaders is how many queries a proposal names.
const maxReaders = 20

// So many unread metrics get a rule each. The smaller ones share rules.
const (
	ownRules        = 200
	metricsInOneRow = 50
)

// groupUnread returns the proposals with the unread parts of each histogram in one, and the small unread metrics together by their first word.
func (a *adviser) groupUnread() (proposals []*proposal) {
	var families []*proposal
	byFamily := map[string]*proposal{}
	for _, p := range a.proposals {
		switch first := byFamily[p.family]; {
		case !p.unread:
			proposals = append(proposals, p)
		case first == nil:
			byFamily[p.family], families = p, append(families, p)
		default:
			first.absorb(p)
		}
	}
	families = slices.DeleteFunc(families, func(p *proposal) bool { return !a.isWorthIt(p) })
	slices.SortStableFunc(families, func(p, q *proposal) int { return q.saving() - p.saving() })
	own := min(len(families), ownRules)
	proposals, families = append(proposals, families[:own]...), families[own:]

	slices.SortFunc(families, func(p, q *proposal) int { return strings.Compare(p.family, q.family) })
	var group *proposal
	counts := map[string]int{}
	for _, p := range families {
		word, _, _ := strings.Cut(p.family, "_")
		if group != nil && group.word == word && len(group.metrics) < metricsInOneRow {
			group.absorb(p)
			continue
		}
		counts[word]++
		group, p.word, p.family = p, word, fmt.Sprintf("%s_*/%d", word, counts[word])
		proposals = append(proposals, group)
	}
	return proposals
}
