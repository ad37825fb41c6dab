package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
)

// A line of the table sets cardguard beside what it is compared with.
type line struct {
	path         string
	ours, theirs result
	checks       []check
}

// A check is a figure, and the target for it if there is one.
type check struct {
	figure, target string
	met            bool
	// leftOut is true for a target whose comparison was not measured.
	leftOut bool
}

func (b *bench) add(path string, ours, theirs result, checks ...check) {
	b.lines = append(b.lines, line{path, ours, theirs, checks})
}

// atLeast and atMost take a format for one number. A bound of 0 is no target.
func atLeast(format string, value, bound float64) check {
	return newCheck(format, value, "≥", bound, value >= bound)
}

func atMost(format string, value, bound float64) check {
	return newCheck(format, value, "≤", bound, value <= bound)
}

func newCheck(format string, value float64, relation string, bound float64, met bool) check {
	c := check{figure: fmt.Sprintf(format, value), met: met}
	if bound != 0 {
		c.target = fmt.Sprintf("%s %g", relation, bound)
	}
	return c
}

func faster(ours, theirs result, times float64) check {
	if theirs.samples == 0 {
		return check{leftOut: true}
	}
	return atLeast("%.2f× the throughput", theirs.nsPerSample/ours.nsPerSample, times)
}

func costlier(ours, usual result, times float64) check {
	return atMost("%.2f× the CPU", ours.nsPerSample/usual.nsPerSample, times)
}

func fits(r result, mebibytes float64) check {
	return atMost("%.0f MiB", float64(r.peakBytes)/(1<<20), mebibytes)
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func (b *bench) print(w io.Writer) {
	source := "generated scrape bodies"
	if b.corpus != "" {
		source = "a corpus of scrape bodies"
	}
	fmt.Fprintf(w, "%d series from %s; runs: %d; %s; %s\n\n", fleet.New(b.jobs, b.series).Len(), source, b.runs, processor(), runtime.Version())
	fmt.Fprintln(w, "| path | ns a sample | peak MiB | p99 | compared with | ns a sample | peak MiB | p99 | result (target) | met |")
	fmt.Fprintln(w, "|---|--:|--:|--:|---|--:|--:|--:|---|---|")
	for _, l := range b.lines {
		fmt.Fprintf(w, "| %s | %s | %s | %s | %s | %s |\n", l.path, l.ours.cells(), l.theirs.title, l.theirs.cells(), l.figures(), l.verdict())
	}
}

func (l line) figures() string {
	var figures []string
	for _, c := range l.checks {
		if c.target != "" {
			figures = append(figures, c.figure+" ("+c.target+")")
		} else if c.figure != "" {
			figures = append(figures, c.figure)
		}
	}
	return strings.Join(figures, "; ")
}

func (l line) verdict() string {
	has := func(test func(check) bool) bool { return slices.ContainsFunc(l.checks, test) }
	switch {
	case has(func(c check) bool { return c.target != "" && !c.met }):
		return "**no**"
	case has(func(c check) bool { return c.leftOut }), !has(func(c check) bool { return c.target != "" }):
		return ""
	}
	return "yes"
}

func (r result) cells() string {
	var cells [3]string
	if r.nsPerSample > 0 {
		cells[0] = fmt.Sprintf("%.0f", r.nsPerSample)
	}
	if r.peakBytes > 0 {
		cells[1] = fmt.Sprintf("%.0f", float64(r.peakBytes)/(1<<20))
	}
	if r.p99 > 0 {
		cells[2] = milliseconds(r.p99)
	}
	return strings.Join(cells[:], " | ")
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // the architecture will do without it
	_, after, _ := strings.Cut(string(info), "model name")
	model, _, _ := strings.Cut(after, "\n")
	return cmp.Or(strings.Trim(model, "\t :"), runtime.GOARCH)
}
