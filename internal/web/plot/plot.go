// Package plot lays out the SVG plots that the templates draw. Positions are percentages
// of the width and, from the top, of the height, so that a plot fits any screen with no script.
package plot

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cardguard/cardguard/internal/report"
)

// Lines holds the stretches of a curve. There is none where nothing was recorded.
type Lines []Stretch

// Stretch holds the points of two polylines, and those that close them into areas.
type Stretch struct{ Offered, Forwarded, Floor string }

// Plot is a curve with its axes.
type Plot struct {
	Lines         Lines
	Levels, Times []Tick
	Points        []Point
	Marks         []Mark
	Start, End    time.Time
	axis          timeAxis
}

// Tick is a label on an axis.
type Tick struct {
	At    Percent
	Label string
}

// Mark is a moment worth a line. Label is always shown, and Title under the pointer.
type Mark struct {
	At                       Percent
	Tone, Label, Title, Link string
}

// A Point is the strip of the plot in which the pointer shows one moment's figures.
type Point struct {
	At, Left, Width    Percent
	Time               string
	Offered, Forwarded int
}

// Percent is a position.
type Percent float64

func (p Percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

type timeAxis struct {
	start time.Time
	span  time.Duration
}

func (a timeAxis) at(t time.Time) Percent {
	return Percent(100 * float64(t.Sub(a.start)) / float64(a.span))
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

func (a timeAxis) draw(h report.History, c report.Curve, top float64) (lines Lines) {
	from := 0
	for _, to := range append(slices.Clip(h.Gaps), len(h.Times)-1) {
		line := func(values []int) string {
			var points strings.Builder
			for i := from; i <= to; i++ {
				// A flat stretch needs only its ends, which keeps a page of sparklines small.
				if i == from || i == to || values[i-1] != values[i] || values[i+1] != values[i] {
					fmt.Fprintf(&points, "%.1f,%.1f ", a.at(h.Times[i]), 100-100*float64(values[i])/top)
				}
			}
			if from == to { // a dot
				return points.String() + points.String()
			}
			return points.String()
		}
		floor := fmt.Sprintf("%.1f,100 %.1f,100", a.at(h.Times[to]), a.at(h.Times[from]))
		lines, from = append(lines, Stretch{line(c.Offered), line(c.Forwarded), floor}), to+1
	}
	return lines
}

// Sparkline draws one curve of a history. Its scale starts at 0, so that a steady metric looks steady.
func Sparkline(h report.History, c report.Curve) Lines {
	axis, ok := axisOf(h.Times, c)
	if !ok {
		return nil
	}
	return axis.draw(h, c, 1.1*float64(peak(c)))
}

// New draws one curve of a history, or returns nil if there is no line to draw.
func New(h report.History, c report.Curve) *Plot {
	times := h.Times
	axis, ok := axisOf(times, c)
	if !ok {
		return nil
	}
	step := levelStep(peak(c))
	top := (peak(c)/step + 1) * step
	p := &Plot{Lines: axis.draw(h, c, float64(top)), Times: axis.ticks(), Start: axis.start, End: axis.start.Add(axis.span), axis: axis}
	for level := 0; level <= top; level += step {
		p.Levels = append(p.Levels, Tick{Percent(100 - 100*float64(level)/float64(top)), compact(level)})
	}
	layout := "15:04:05 UTC"
	if axis.span > 12*time.Hour {
		layout = "Mon Jan 2, 15:04 UTC"
	}
	for i, t := range times {
		at := axis.at(t)
		left := (axis.at(times[max(i-1, 0)]) + at) / 2
		right := (at + axis.at(times[min(i+1, len(times)-1)])) / 2
		p.Points = append(p.Points, Point{at, left, max(0, right-left), t.UTC().Format(layout), c.Offered[i], c.Forwarded[i]})
	}
	return p
}

// Mark adds a mark, if there is a plot and t lies within it.
func (p *Plot) Mark(t time.Time, m Mark) {
	if p == nil {
		return
	}
	if m.At = p.axis.at(t); m.At >= 0 && m.At <= 100 {
		p.Marks = append(p.Marks, m)
	}
}

// compact is for the round numbers of an axis.
func compact(n int) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%gM", float64(n)/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%gk", float64(n)/1e3)
	}
	return strconv.Itoa(n)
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
func (a timeAxis) ticks() []Tick {
	const most, day = 4, 24 * time.Hour
	step, layout := day*time.Duration(math.Ceil(float64(a.span)/float64(most*day))), "Jan 2"
	if i := slices.IndexFunc(timeSteps, func(d time.Duration) bool { return a.span < most*d }); i >= 0 {
		step, layout = timeSteps[i], "15:04"
	}
	if step < time.Minute {
		layout = time.TimeOnly
	} else if step >= 6*time.Hour && step < day {
		layout = "Mon 15:04"
	}
	var ticks []Tick
	for t := a.start.Truncate(step).Add(step); a.at(t) <= 100; t = t.Add(step) {
		ticks = append(ticks, Tick{a.at(t), t.UTC().Format(layout)})
	}
	return ticks
}
