package findings

import (
	"slices"

	"github.com/cardguard/cardguard/internal/report"
)

// counts is a finding's series at one tick.
type counts struct{ offered, forwarded int }

func (c counts) saved() int { return c.offered - c.forwarded }

// savesSome is true if more series are saved than the error of the offered count explains.
func (c counts) savesSome() bool { return c.saved() > 0 && c.saved()*25 >= c.offered }

// trail holds the counts of the last ticks, oldest first.
type trail []counts

// gains adds up the rises over some ticks. The falls are series that expire, and say nothing of new ones.
func (t trail) gains(ticks int) (sum counts) {
	for i := max(len(t)-ticks, 1); i < len(t); i++ {
		sum.offered += max(t[i].offered-t[i-1].offered, 0)
		sum.forwarded += max(t[i].forwarded-t[i-1].forwarded, 0)
	}
	return sum
}

// isHeld is true if the forwarded series have stood still for over a scrape interval,
// while new ones were offered or most of the explosion was saved.
func (t trail) isHeld(before int) bool {
	const ticks = scrapeGap + 2
	now, gained := t[len(t)-1], t.gains(ticks)
	excess := now.offered - before
	switch {
	case len(t) <= ticks || !now.savesSome():
		return false
	case now.saved()*4 >= excess*3 && gained.forwarded*50 <= excess:
		return true
	}
	return gained.offered*200 >= now.offered && gained.forwarded*10 <= gained.offered
}

// hasEscaped is true if the forwarded series, which were held at a ceiling, rise by more than a deploy explains.
func (t trail) hasEscaped(before, ceiling int) bool {
	now, then, gained := t[len(t)-1], t[max(len(t)-longestGap, 0)], t.gains(longestGap)
	tolerance := max(int(beyondDeploy*float64(before)), ceiling/10, (now.offered-before)/10, minLeakAdded)
	rise := now.forwarded - then.forwarded
	switch {
	case now.forwarded > ceiling+tolerance:
		return true
	case now.forwarded > ceiling && gained.forwarded > tolerance && gained.forwarded*5 >= gained.offered*4:
		return true // new series pass again while old ones expire, and not merely into their places under a limit
	}
	// The series that were saved pass again: none have come or gone that would explain the rise.
	return !now.savesSome() && rise*5 > before && 2*max(gained.offered, then.offered-now.offered) < rise
}

// judge takes this tick's counts, and moves the finding to the state that they show.
func (f *finding) judge(now counts, p Pipeline, at moment) {
	if f.State == report.Resolved {
		return
	}
	// After a crash the series are counted anew, and until then the last figures hold.
	if at.learning && now.offered < f.SeriesNow && ticksSince(f.Counted, at.tick) < 2*window {
		return
	}
	f.SeriesNow, f.Forwarded, f.Peak = now.offered, now.forwarded, max(f.Peak, now.offered)
	f.Counted, f.AsOf = at.tick, at.time.UTC()
	f.trail = append(f.trail[max(len(f.trail)-2*slice, 0):], now)

	before, calm := f.before(), ticksSince(f.LastGrowth, at.tick)
	// A rule that was there all along may save series too, but no longer an explosion's.
	isSaving := now.savesSome() && (now.offered-before)*4 > before
	switch {
	case f.State == report.Contained && f.trail.hasEscaped(before, f.Ceiling):
		f.State, f.HeldBy, f.HiddenBy, f.LastGrowth, f.trail = report.Open, nil, "", at.tick, trail{now}
	// Series that pass untracked look saved, so then a rule has to be found as well.
	case f.State == report.Open && f.trail.isHeld(before) && (p.IsExact() || len(f.heldBy(p)) > 0):
		f.State, f.Ceiling, f.trail = report.Contained, now.forwarded, trail{now}
	case isSaving:
	case calm >= window/2 && now.offered <= 2*before:
		f.State, f.Reason = report.Resolved, "The growth has stopped, and the series are back within twice their old number."
	case calm >= 2*window:
		f.State, f.Reason = report.Resolved, "The growth stopped two windows ago. Its series are still forwarded, and now count as normal."
	}
	if f.State != report.Contained {
		return
	}
	if len(f.trail) > 2*slice {
		f.Ceiling = min(f.Ceiling, slices.MaxFunc(f.trail, func(a, b counts) int { return a.forwarded - b.forwarded }).forwarded)
	}
	if rules := f.heldBy(p); len(rules) > 0 {
		f.HeldBy = rules
	}
}

// heldBy asks which rules stop one of the explosion's series, and a new one like it.
func (f *finding) heldBy(p Pipeline) (rules []string) {
	for _, metric := range f.metrics()[:min(len(f.metrics()), maxExamples)] {
		known := f.probe(metric)
		unseen := slices.Clone(known)
		for i, l := range unseen {
			if slices.Contains(f.Labels, l.Name) || len(f.Labels) == 0 && i == len(unseen)-1 {
				unseen[i].Value += "0"
			}
		}
		rules = union(rules, []string{p.RuleFor(known), p.RuleFor(unseen)})
	}
	if rules = slices.DeleteFunc(rules, func(name string) bool { return name == "" }); len(rules) == 0 && f.HiddenBy != "" {
		return []string{f.HiddenBy}
	}
	return rules
}
