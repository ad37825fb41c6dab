package cardinality

import (
	"cmp"
	"slices"
	"strings"
)

// column is one label of a table, laid out for reading. Each row has a code, which is
// the place of its value in terms and texts. Code 0 is a row without the label.
type column struct {
	labelName
	rows  []row
	codes []uint16
	terms []uint32
	texts []string
}

// columns returns the named labels, or all if none is named, in order of name.
func (t *table) columns(names ...string) (columns []column) {
	places := make([]*column, len(t.names))
	columns = make([]column, 0, len(t.names))
	for i, n := range t.names {
		if names == nil || slices.Contains(names, n.name) {
			columns = append(columns, column{n, t.rows, make([]uint16, len(t.rows)), []uint32{0}, []string{""}})
			places[i] = &columns[len(columns)-1]
		}
	}
	codes := make([]uint16, len(t.values))
	for number, v := range t.values {
		if c := places[v.name]; c != nil {
			codes[number], c.terms, c.texts = uint16(len(c.terms)), append(c.terms, t.terms.keys[number]), append(c.texts, t.text(number))
		}
	}
	for row, numbers := range t.numbers() {
		for _, number := range numbers {
			if c := places[t.values[number].name]; c != nil {
				c.codes[row] = codes[number]
			}
		}
	}
	slices.SortFunc(columns, func(a, b column) int { return strings.Compare(a.name, b.name) })
	return columns
}

// findColumn returns the column of a label, or one without rows.
func findColumn(columns []column, name string) *column {
	if i := slices.IndexFunc(columns, func(c column) bool { return c.name == name }); i >= 0 {
		return &columns[i]
	}
	return &column{labelName: labelName{name: name}}
}

// group is the rows of a table that share a key.
type group struct{ rows, weight, age int }

// minToScale is the fewest sampled series that say how many more there are.
const minToScale = 3

func (g *group) add(r row, tick uint64) {
	*g = group{g.rows + 1, g.weight + r.weight(), max(g.age, r.age(tick))}
}

// countGroups counts groups, in all and by the age of their oldest row. If the table
// is a sample, it adds the groups that it missed. Those are estimated from the ones
// that it met once and twice, as in Chao and Lin, "Nonparametric lower bounds for
// species richness and shared species richness under sampling without replacement".
func countGroups(groups []group) (count int, byAge gains) {
	var once, onceSeries, pairs float64
	for _, g := range groups {
		if weight := float64(g.weight); g.rows == 1 && g.weight > 1 {
			once, onceSeries = once+1, onceSeries+weight
		} else if g.rows == 2 {
			pairs += weight / 2 * (weight/2 - 1)
		}
	}
	// A few groups that were met once may just as well be large ones.
	const doubt = 16
	seriesPerGroup := 1 + 2*pairs/max(onceSeries, 1) + doubt*(onceSeries-once)/max(once*once*once, 1)
	sum := 0.5
	for _, g := range groups {
		if sum++; g.rows == 1 {
			sum += float64(g.weight-1) / seriesPerGroup
		}
		if g.age < len(byAge) {
			byAge[g.age] += int32(int(sum) - count)
		}
		count = int(sum)
	}
	return count, byAge
}

// tally groups the rows by their code.
func (c *column) tally(tick uint64) []group {
	groups := make([]group, max(len(c.terms), 1))
	for i, r := range c.rows {
		groups[c.codes[i]].add(r, tick)
	}
	return groups
}

// values counts the values, in all and by their age.
func (c *column) values(tick uint64) (count int, byAge gains) { return countGroups(c.tally(tick)[1:]) }

// without counts the series that would be left if the label were dropped.
func (c *column) without(ids []uint32) int {
	var keys keySet
	var groups []group
	for i, id := range ids {
		key := id - c.terms[c.codes[i]]
		at := keys.find(key)
		if at < 0 {
			at, groups = keys.add(key), append(groups, group{})
		}
		groups[at].add(c.rows[i], 0)
	}
	count, _ := countGroups(groups)
	return count
}

type codeCount struct{ code, series int }

// heaviest returns the values, those with the most series first, and the series of all rows.
// It leaves out the ones that a sample says little of.
func (c *column) heaviest() (counts []codeCount, all int) {
	const manyRows = 16
	groups := c.tally(0)
	for _, g := range groups {
		all += g.weight
	}
	for code, g := range groups {
		// A value with 2% has a quarter of that in all but the rarest of samples.
		if code > 0 && (g.rows >= min(manyRows, g.weight) || g.rows >= minToScale && hasShare(g.weight, all, 0.005)) {
			counts = append(counts, codeCount{code, g.weight})
		}
	}
	slices.SortFunc(counts, func(a, b codeCount) int {
		if a.series != b.series {
			return b.series - a.series
		}
		// Values without text go last.
		return strings.Compare(cmp.Or(c.texts[a.code], "\xff"), cmp.Or(c.texts[b.code], "\xff"))
	})
	return counts, all
}
