package metrictype

import "math"

// Behaviour is what the values of a metric have shown.
type Behaviour uint8

// The behaviours.
const (
	Unclear Behaviour = iota
	// Constant and Changes say little, and never overrule what was seen before.
	Constant
	Changes
	// OnlyRises is for values that fall only to near zero, as a counter's do.
	OnlyRises
	// Falls is enough to take a metric for a gauge, and KeepsFalling even one that is named as a counter.
	Falls
	KeepsFalling
	// Timestamps are values near the time of their own samples.
	Timestamps
	// Restarts is OnlyRises with so plain a reset that it overrules a name which tells of a level.
	Restarts
)

// Evidence gathers what the values of one metric's series do. The zero Evidence has seen nothing.
type Evidence struct {
	sources, steps, rises int
	// resets are falls to near zero, and steep ones those from far above a usual rise.
	// A restart is from a thousand times that, to where a few would have led.
	falls, resets, steepResets, restarts int
	largestRise, largest                 float64
	// hasDipped is true after a slight fall from far above all rises, which is no restart.
	hasDipped bool
	// churn is true once a source has come or gone. Until then, or a reset, the
	// sum of the values is right for a counter and a gauge alike.
	churn, hasUnknownPast   bool
	timestamps, otherValues int
}

// AddSource takes the first value of a series, at a time in milliseconds.
func (e *Evidence) AddSource(timestamp int64, v float64) {
	e.sources++
	if v > e.largest {
		e.largest = v
	}
	e.addValue(timestamp, v)
}

// AddStep takes a later value of a series, with the one before it.
func (e *Evidence) AddStep(timestamp int64, before, v float64) {
	if math.IsNaN(v) || math.IsNaN(before) {
		return
	}
	e.steps++
	switch {
	case v > before:
		e.rises++
		e.largestRise = max(e.largestRise, v-before)
	case v == before:
		return
	case v < 0 || v > before/2 || v > before/10 && v > 2*e.largestRise && !e.hasLongRisen():
		e.falls++ // a counter that had started again could not have come this far
		e.hasDipped = e.hasDipped || v > 1000*e.largestRise && before-v <= 20*e.largestRise
	case before > 20*e.largestRise:
		e.resets, e.steepResets = e.resets+1, e.steepResets+1
		if before > 1000*e.largestRise && v <= 20*e.largestRise {
			e.restarts++
		}
	default:
		e.resets++
	}
	e.addValue(timestamp, v)
}

// hasLongRisen reports whether a value is far above all rises, as that of an old counter is.
func (e *Evidence) hasLongRisen() bool { return e.rises > 0 && e.largest > 1000*e.largestRise }

// AddChurn notes that a source has ended, or joined others that were flowing.
func (e *Evidence) AddChurn() { e.churn = true }

// AddUnknownPast notes that the storage may have a merged counter of these series, whose total is lost.
// The sum of values far above their rises would then be a spike, so less evidence makes them a counter.
func (e *Evidence) AddUnknownPast() { e.hasUnknownPast = true }

func (e *Evidence) addValue(timestamp int64, v float64) {
	const enough = 64
	if e.otherValues > e.timestamps+enough || v <= 0 {
		return // 0 and -1 often stand for never
	}
	// Within a year, in seconds, milliseconds, microseconds or nanoseconds.
	const year = 365 * 24 * 3600 * 1000
	for _, toMillis := range [...]float64{1e3, 1, 1e-3, 1e-6} {
		if timestamp > 10*year && math.Abs(v*toMillis-float64(timestamp)) < year {
			e.timestamps++
			return
		}
	}
	e.otherValues++
}

// fewSteps is the least from which anything is concluded.
func (e *Evidence) fewSteps() int { return min(max(e.sources, 1), 8) }

// IsThin reports whether too few sources have come twice to tell a counter from a gauge.
func (e *Evidence) IsThin() bool { return e.steps < e.fewSteps() }

// Behaviour returns what the evidence shows. A young counter's reset can look like
// any fall, so falls count only if they are more than one in many steps.
func (e *Evidence) Behaviour() Behaviour {
	switch {
	case e.timestamps > e.otherValues:
		return Timestamps
	case e.falls >= 2 && 8*e.falls >= e.rises && e.rises > 0, e.falls >= 4 && e.rises == 0:
		return KeepsFalling
	case e.hasDipped, 50*e.falls > e.rises, e.resets-e.steepResets >= 2 && 3*e.resets >= e.rises:
		return Falls
	case e.restarts > 0 && e.falls == 0 && e.rises >= 16*e.resets && 2*e.rises >= e.steps:
		return Restarts
	case e.resets > 0 && (e.rises >= 8*e.resets || e.resets == e.steepResets && e.rises >= e.resets),
		e.churn && e.rises > 0 && e.rises >= 4*e.sources,
		(e.hasUnknownPast || e.churn) && e.rises >= e.fewSteps() && e.resets == 0 && e.hasLongRisen():
		return OnlyRises
	case e.rises+e.falls+e.resets > 0:
		return Changes
	case e.sources > 0:
		return Constant
	}
	return Unclear
}
