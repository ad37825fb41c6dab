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

// gains adds up the rises over some ticks. The falls are series that expire or that a new rule takes, and can hide new ones.
func (t trail) gains(ticks int) (sum counts) {
	for i := max(len(t)-ticks, 1); i < len(t); i++ {
		if rise := t[i].forwarded - t[i-1].forwarded; rise >= 0 {
			sum = counts{sum.offered + max(t[i].offered-t[i-1].offered, 0), sum.forwarded + rise}
		}
	}
	return sum
}

const heldTicks = scrapeGap + 2

func (t trail) grows() bool { return t.gains(heldTicks).offered*200 >= t[len(t)-1].offered }

// isHeld is true if the forwarded series have stood still for over a scrape interval, while
// new ones were offered, or most of the explosion was saved, or the rules were stopping it for as many ticks.
func (t trail) isHeld(before, stoppedFor int) bool {
	now, gained := t[len(t)-1], t.gains(heldTicks)
	excess := now.offered - before
	switch {
	case len(t) <= heldTicks || !now.savesSome():
		return false
	case now.saved()*4 >= excess*3 && gained.forwarded*50 <= excess:
		return true
	case t.grows():
		return gained.forwarded*10 <= gained.offered
	}
	return gained.forwarded*200 <= now.forwarded && stoppedFor > heldTicks
}

// keepsSaving compares with a slice ago, since series expire by the slice.
func (t trail) keepsSaving() bool {
	return t[len(t)-1].saved()*10 >= t[max(len(t)-1-slice, 0)].saved()*9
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
	if f.State == report.Resolved && !f.resume(now, p, at) {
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
	if f.stoppedFor++; f.State != report.Open || !now.savesSome() || f.trail.grows() || !f.isStopped(p, at, false) {
		f.stoppedFor = 0
	}
	// The counts are those of whole metrics, so healthy series raise them too. Autopilot gets a step to follow a wider rule.
	hasRisen := f.State == report.Contained && f.trail.hasEscaped(before, max(f.Ceiling, f.excused))
	if hasRisen && f.Form != "" {
		for metric := range f.Members {
			f.checkForm(at.look(metric))
		}
	}
	hasRisen = hasRisen && f.widened != at.tick
	switch {
	case hasRisen && f.isStopped(p, at, f.trail.keepsSaving()):
		f.excused = now.forwarded
	case hasRisen:
		f.State, f.HeldBy, f.HiddenBy, f.LastGrowth, f.trail, f.excused = report.Open, nil, "", at.tick, trail{now}, 0
	// Series that pass untracked look saved, so then a rule has to be found as well.
	case f.State == report.Open && f.trail.isHeld(before, f.stoppedFor) && (p.IsExact() || len(f.heldBy(p)) > 0):
		f.State, f.Ceiling, f.trail = report.Contained, now.forwarded, trail{now}
	case calm < f.calmToResolve() || calm < 2*window && now.offered > 2*before:
	case ticksSince(f.saving, at.tick) < recheckEvery:
	// A limit on targets also folds the healthy ones that follow a crash loop, which must not keep it in force.
	case (!f.OfTargets || now.offered > 2*before) && f.isSaving(now, p, at):
		f.saving = at.tick
	case now.offered <= 2*before:
		f.State, f.Reason = report.Resolved, "The growth has stopped, and the series are back within twice their old number."
	default:
		f.State, f.Reason = report.Resolved, "The growth stopped a while ago. Its series are still forwarded, and now count as normal."
	}
	if f.State != report.Contained {
		return
	}
	if len(f.trail) > 2*slice {
		most := slices.MaxFunc(f.trail, func(a, b counts) int { return a.forwarded - b.forwarded }).forwarded
		f.Ceiling, f.excused = min(f.Ceiling, most), min(f.excused, most)
	}
	if rules := f.heldBy(p); len(rules) > 0 {
		f.HeldBy = rules
	}
}

// calmToResolve is longer for targets, since a crash loop backs off, and its finding can't be resumed.
func (f *finding) calmToResolve() int {
	if f.OfTargets {
		return window/2 + slice
	}
	return window / 2
}

// resume takes up a resolved finding whose rule saves the explosion again, as when a job was
// only down, and reports whether it did. New targets that a limit still refuses are a deploy.
func (f *finding) resume(now counts, p Pipeline, at moment) bool {
	if f.OfTargets || now.offered < f.SeriesNow+minLeakAdded || !f.isSaving(now, p, at) {
		return false
	}
	f.State, f.Reason, f.Ceiling, f.trail = report.Contained, "", now.forwarded, nil
	if now.saved()*4 < (now.offered-f.SeriesNow)*3 && !f.isStopped(p, at, true) {
		f.State, f.HeldBy, f.LastGrowth = report.Open, nil, at.tick
	}
	return true
}
