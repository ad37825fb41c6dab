package web

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

// Plots are SVG that the templates draw. Positions are percentages of the width
// and, from the top, of the height, so that a plot fits any screen with no script.

// curves holds the points of two polylines.
type curves struct{ Offered, Forwarded string }

type plot struct {
	curves
	Levels, Times []tick
	Points        []point
	// Mark is a moment worth a line, if any.
	Mark *tick
	axis timeAxis
}

type tick struct {
	At    percent
	Label string
}

// A point is the strip of the plot in which the pointer shows one moment's figures.
type point struct {
	At, Left, Width    percent
	Time               time.Time
	Offered, Forwarded int
}

type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

type timeAxis struct {
	start time.Time
	span  time.Duration
}

func (a timeAxis) at(t time.Time) percent {
	return percent(100 * float64(t.Sub(a.start)) / float64(a.span))
}

// axisOf is not ok where there is no line to draw.
func axisOf(times []time.Time, c report.Curve) (axis timeAxis, ok bool) {
	if len(times) < 2 || len(c.Offered) != len(times) || len(c.Forwarded) != len(times) {
		return axis, false
	}
	// Not the first and the last: the wall clock may have jumped back.
	axis.start = slices.MinFunc(times, time.Time.Compare)
	axis.span = slices.MaxFunc(times, time.Time.Compare).Sub(axis.start)
	return axis, axis.span > 0
}

func peak(c report.Curve) int { return max(1, slices.Max(c.Offered), slices.Max(c.Forwarded)) }

func (a timeAxis) draw(times []time.Time, c report.Curve, top float64) curves {
	line := func(values []int) string {
		var points strings.Builder
		for i, value := range values {
			// A flat stretch needs only its ends, which keeps a page of sparklines small.
			if i > 0 && i < len(values)-1 && values[i-1] == value && values[i+1] == value {
				continue
			}
			fmt.Fprintf(&points, "%.1f,%.1f ", a.at(times[i]), 100-100*float64(value)/top)
		}
		return points.String()
	}
	return curves{Offered: line(c.Offered), Forwarded: line(c.Forwarded)}
}

// newSparkline starts its scale at 0, so that a steady metric looks steady.
func newSparkline(times []time.Time, c report.Curve) *curves {
	axis, ok := axisOf(times, c)
	if !ok {
		return nil
	}
	drawn := axis.draw(times, c, 1.1*float64(peak(c)))
	return &drawn
}

func newPlot(times []time.Time, c report.Curve) *plot {
	axis, ok := axisOf(times, c)
	if !ok {
		return nil
	}
	step := levelStep(peak(c))
	top := (peak(c)/step + 1) * step
	p := &plot{curves: axis.draw(times, c, float64(top)), Times: axis.ticks(), axis: axis}
	for level := 0; level <= top; level += step {
		p.Levels = append(p.Levels, tick{percent(100 - 100*float64(level)/float64(top)), compact(level)})
	}
	for i, t := range times {
		at := axis.at(t)
		left := (axis.at(times[max(i-1, 0)]) + at) / 2
		right := (at + axis.at(times[min(i+1, len(times)-1)])) / 2
		p.Points = append(p.Points, point{at, left, max(0, right-left), t, c.Offered[i], c.Forwarded[i]})
	}
	return p
}

func (p *plot) mark(t time.Time) {
	if at := p.axis.at(t); at >= 0 && at <= 100 {
		p.Mark = &tick{At: at, Label: "began"}
	}
}

// levelStep is the least of 1, 2, 5, 10, 20, … that reaches peak in five steps.
func levelStep(peak int) int {
	for power := 1; ; power *= 10 {
		for _, digit := range []int{1, 2, 5} {
			if step := digit * power; peak/step < 5 {
				return step
			}
		}
	}
}

var timeSteps = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour,
}

// ticks labels round times, as many as fit on a phone.
func (a timeAxis) ticks() []tick {
	const most, day = 4, 24 * time.Hour
	step, layout := day*time.Duration(math.Ceil(float64(a.span)/float64(most*day))), "Jan 2"
	if i := slices.IndexFunc(timeSteps, func(d time.Duration) bool { return a.span < most*d }); i >= 0 {
		step, layout = timeSteps[i], "15:04"
	}
	if step < time.Minute {
		layout = time.TimeOnly
	}
	var ticks []tick
	for t := a.start.Truncate(step).Add(step); a.at(t) <= 100; t = t.Add(step) {
		ticks = append(ticks, tick{a.at(t), t.UTC().Format(layout)})
	}
	return ticks
}
