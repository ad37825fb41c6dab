package merge

import (
	"cmp"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/prometheus/prometheus/model/labels"

	"github.com/cardguard/cardguard/series"
)

// spelling has a bit for each notation that fits the bounds of an output, or is 0 until it has any. An output keeps
// its spelling, whichever sources are there. A change would begin new series beside the old +Inf, and bend a quantile.
type spelling uint8

// Their order is stored.
var notations = [...]func(float64) string{
	labels.FormatOpenMetricsFloat,                                         // 5.0 and 1e+07, as Prometheus 3 writes them
	func(v float64) string { return strconv.FormatFloat(v, 'g', -1, 64) }, // 5 and 1e+07
	func(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }, // 5 and 10000000
	javaNotation, // 5.0 and 1.0E7
}

const (
	asPrometheus spelling = 1
	anyNotation  spelling = 1<<len(notations) - 1
	// irregular bounds fit no one notation, and stay as they come.
	irregular spelling = 1 << 7
)

func javaNotation(v float64) string {
	digits, exponent := strconv.FormatFloat(v, 'f', -1, 64), ""
	if size := math.Abs(v); !isFinite(v) {
		return digits
	} else if size >= 1e7 || size < 1e-3 && v != 0 {
		digits, exponent, _ = strings.Cut(strconv.FormatFloat(v, 'E', -1, 64), "E")
		n, _ := strconv.Atoi(exponent)
		exponent = "E" + strconv.Itoa(n)
	}
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	return digits + exponent
}

func spellingOf(bound float64, text string) (s spelling) {
	for n, write := range notations {
		if math.IsNaN(bound) || write(bound) == text {
			s |= 1 << n
		}
	}
	return s
}

func (c *column) hasBound() bool { return c.series != nil && !math.IsNaN(c.bound) }

func (c *column) writtenPart() series.Part { return series.PartOf(c.series.AppendLabels(nil)) }

// chooseSpelling follows a series that the storage has, or else the sources. Where they disagree it is Prometheus's.
func (o *output) chooseSpelling() {
	agreed := anyNotation
	for g := range o.all() {
		own, isStored := anyNotation, false
		for i := range g.columns.list {
			if c := &g.columns.list[i]; c.hasBound() {
				own, isStored = own&spellingOf(c.bound, c.writtenPart().Bound), isStored || c.settled
			}
		}
		switch {
		case isStored || own == 0 && g.columns.spellings == nil:
			o.spelling = cmp.Or(own, irregular)
			return
		case g.columns.spellings != nil:
			own = 0
		}
		agreed &= own
	}
	o.spelling = cmp.Or(agreed, asPrometheus)
}

// settleSpelling gives the columns that have not been emitted the spelling of their output.
func (k *closer) settleSpelling(g *group) {
	o := g.output
	for i := range g.columns.list {
		col := &g.columns.list[i]
		if col.hasBound() && o.spelling == 0 {
			o.chooseSpelling()
		}
		if !col.hasBound() || col.settled {
			continue
		}
		col.settled = true
		part := col.writtenPart()
		if fits := o.spelling & spellingOf(col.bound, part.Bound); fits != 0 {
			o.spelling = fits
		} else if o.spelling&anyNotation != 0 {
			text := notations[bits.TrailingZeros8(uint8(o.spelling))](col.bound)
			o.spelling &= spellingOf(col.bound, text)
			k.relabel(g, col, &series.Edit{Set: series.FromStrings(part.BoundLabel, text)})
		}
	}
	g.flags &^= groupUnsettled
}
