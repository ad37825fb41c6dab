package lookup

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

const (
	maxFits = 10
	// maxTries bounds the questions to admission, each of which takes its lock.
	maxTries       = 2000
	maxRenameTries = 200
	donorMetrics   = 3
)

// Tenant is what is known of a tenant's series. The guard keeps only their ids, so a
// series is found by guessing its labels from the tracker's samples, and asking for that id.
type Tenant struct {
	Tracker *cardinality.Tracker
	// Judge says what becomes of one series, and whether it was seen.
	Judge func(series.Labels) report.Explanation
}

// Explain says what becomes of a series. For one that was not seen, it lists those that fit it.
func (t Tenant) Explain(ls series.Labels) report.Explanation {
	e := t.Judge(ls)
	if e.Series = ls.String(); e.Seen {
		return e
	}
	sample := t.Tracker.Sample(ls.Metric())
	if len(sample.Series) == 0 {
		sample = t.Tracker.Sample(t.NewName(ls))
	}
	for _, l := range sample.Labels {
		if l.Name != series.NameLabel {
			e.UsualLabels = append(e.UsualLabels, series.QuoteName(l.Name))
		}
	}
	if len(e.UsualLabels) > 0 {
		e.Reason += " Series of this metric usually have the labels " + strings.Join(e.UsualLabels, ", ") + "."
	}

	tried := map[string]bool{e.Series: true}
	for guess := range t.guesses(ls, sample) {
		if text := guess.String(); !tried[text] {
			tried[text] = true
			if fit := t.Judge(guess); fit.Seen {
				fit.Series = text
				e.Fits = append(e.Fits, fit)
			}
		}
		if len(e.Fits) == maxFits || len(tried) > maxTries {
			break
		}
	}
	return withVerdictOfFits(e)
}

// withVerdictOfFits keeps a series that lacks a label from being called forwarded, when the real ones are not.
func withVerdictOfFits(e report.Explanation) report.Explanation {
	if len(e.Fits) == 0 {
		return e
	}
	first := e.Fits[0]
	agree := !slices.ContainsFunc(e.Fits, func(fit report.Explanation) bool { return fit.Verdict != first.Verdict })
	if agree && first.Verdict != e.Verdict && (e.Verdict == report.Forwarded || len(e.Fits) == 1) {
		e.Verdict, e.Rule, e.As = first.Verdict, first.Rule, first.As
		e.Reason = fmt.Sprintf("The guard has no record of this series as it is written. This is about %s, which fits it. %s", first.Series, first.Reason)
	}
	return e
}

// NewName returns the name that a rewrite gives series like ls, or "" if there is none.
func (t Tenant) NewName(ls series.Labels) string {
	tries := 0
	// A rewrite may go by the labels of the target.
	for _, target := range slices.Concat([]map[string]string{{}}, t.donors()) {
		values := maps.Clone(target)
		maps.Copy(values, valuesOf(ls))
		if as, err := policy.ParseSeries(t.Judge(labelsOf(values)).As); err == nil && as.Metric() != ls.Metric() && t.Tracker.Series(as.Metric()) > 0 {
			return as.Metric()
		}
		if tries++; tries == maxRenameTries {
			break
		}
	}
	return ""
}

// donors returns series of other metrics, for the labels of targets and senders.
func (t Tenant) donors() (rows []map[string]string) {
	rows, metrics := rowsOf(t.Tracker.Sample("up")), t.Tracker.Metrics()
	for _, m := range metrics[:min(len(metrics), donorMetrics)] {
		rows = append(rows, rowsOf(t.Tracker.Sample(m.Name))...)
	}
	return rows
}

// rowsOf gives "" for a value that is there but whose text is not kept.
func rowsOf(sample cardinality.Sample) []map[string]string {
	const most = 8192
	step := max((len(sample.Series)+most-1)/most, 1)
	rows := make([]map[string]string, len(sample.Series)/step)
	for i := range rows {
		rows[i] = map[string]string{}
		for _, l := range sample.Labels {
			if code := l.Codes[i*step]; code != 0 && l.Name != series.NameLabel {
				rows[i][l.Name] = l.Texts[code]
			}
		}
	}
	return rows
}

func valuesOf(ls series.Labels) map[string]string {
	values := map[string]string{}
	for _, l := range ls {
		values[l.Name] = l.Value
	}
	return values
}

// guesses yields ls with the labels that it lacks, without those that the storage adds, and with its bound spelled otherwise.
func (t Tenant) guesses(ls series.Labels, sample cardinality.Sample) iter.Seq[series.Labels] {
	given := valuesOf(ls)
	maps.DeleteFunc(given, func(name, _ string) bool {
		return name != series.NameLabel && !slices.ContainsFunc(sample.Labels, func(l cardinality.SampledLabel) bool { return l.Name == name })
	})
	return func(yield func(series.Labels) bool) {
		var donors []map[string]string
		for _, missing := range completions(given, rowsOf(sample), func(name string) bool { return given[name] == "" }) {
			fillings := []map[string]string{{}}
			if slices.Contains(slices.Collect(maps.Values(missing)), "") {
				if donors == nil {
					donors = t.donors()
				}
				fillings = completions(given, donors, func(name string) bool { text, ok := missing[name]; return ok && text == "" })
			}
			for _, filling := range fillings {
				values := maps.Clone(given)
				maps.Copy(values, missing)
				maps.Copy(values, filling)
				for _, guess := range spellings(labelsOf(values)) {
					if !yield(guess) {
						return
					}
				}
			}
		}
	}
}

// completions returns the distinct wanted parts of rows, from those that agree most with what is given.
func completions(given map[string]string, rows []map[string]string, wanted func(name string) bool) []map[string]string {
	type part struct {
		values    map[string]string
		text      string
		agreement int
	}
	parts := map[string]part{}
	for _, row := range rows {
		p := part{values: map[string]string{}}
		for name, value := range row {
			if wanted(name) {
				p.values[name] = value
			} else if value != "" && given[name] == value {
				p.agreement++
			}
		}
		if p.text = fmt.Sprintf("%q", p.values); p.agreement >= parts[p.text].agreement {
			parts[p.text] = p
		}
	}
	sorted := slices.SortedFunc(maps.Values(parts), func(a, b part) int { return cmp.Or(b.agreement-a.agreement, cmp.Compare(a.text, b.text)) })
	var all []map[string]string
	for _, p := range sorted[:min(len(sorted), maxFits*maxFits*2)] {
		all = append(all, p.values)
	}
	return all
}

// spellings returns a series with each way to write its bound: Prometheus 3 has le="5.0" where others have le="5".
func spellings(ls series.Labels) []series.Labels {
	all, part := []series.Labels{ls}, series.PartOf(ls)
	bound, err := strconv.ParseFloat(part.Bound, 64)
	if err != nil {
		return all
	}
	plain := strconv.FormatFloat(bound, 'f', -1, 64)
	for _, text := range []string{plain, plain + ".0", strconv.FormatFloat(bound, 'g', -1, 64)} {
		values := valuesOf(ls)
		values[part.BoundLabel] = text
		all = append(all, labelsOf(values))
	}
	return all
}
