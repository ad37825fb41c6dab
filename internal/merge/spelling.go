package merge

import (
	"math"
	"strings"

	"github.com/cardguard/cardguard/series"
)

// spelling is how bounds that are whole numbers are written: Prometheus 3 writes 5.0 where others write 5.
// An output keeps one, whichever sources are there. A change would begin new series beside the old +Inf, and bend a quantile.
type spelling uint8

// Their values are stored. Among siblings the highest wins.
const (
	withoutPoint spelling = 1 << iota
	withPoint
)

func spellingOf(bound string) spelling {
	switch whole, hasPoint := strings.CutSuffix(bound, ".0"); {
	case whole == "" || strings.Trim(whole, "-0123456789") != "":
		return 0
	case hasPoint:
		return withPoint
	}
	return withoutPoint
}

// apply leaves a bound alone where there is no one spelling.
func (s spelling) apply(bound string) string {
	switch was := spellingOf(bound); {
	case s == withPoint && was == withoutPoint:
		return bound + ".0"
	case s == withoutPoint && was == withPoint:
		return strings.TrimSuffix(bound, ".0")
	}
	return bound
}

func (c *column) hasBound() bool { return c.series != nil && !math.IsNaN(c.bound) }

func (c *column) writtenPart() series.Part { return series.PartOf(c.series.AppendLabels(nil)) }

func (t *columns) spelling() (s spelling) {
	for i := range t.list {
		if c := &t.list[i]; c.hasBound() {
			s |= spellingOf(c.writtenPart().Bound)
		}
	}
	return s
}

// settleSpelling gives the columns that have not been emitted the spelling of their output.
func (k *closer) settleSpelling(g *group) {
	o := g.output
	if o.spelling == 0 {
		for sibling := range o.all() {
			o.spelling = max(o.spelling, sibling.columns.spelling())
		}
	}
	for i := range g.columns.list {
		col := &g.columns.list[i]
		if !col.hasBound() || col.settled {
			continue
		}
		col.settled = true
		if part := col.writtenPart(); o.spelling.apply(part.Bound) != part.Bound {
			k.relabel(g, col, &series.Edit{Set: series.FromStrings(part.BoundLabel, o.spelling.apply(part.Bound))})
		}
	}
	g.flags &^= groupUnsettled
}
