package cardinality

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

// weight returns the series that the rows which pass a test stand for.
func (t *table) weight(test func(row) bool) (series int) {
	for _, r := range t.rows {
		if test(r) {
			series += r.weight()
		}
	}
	return series
}

// tally groups the rows by their code in a column.
func (t *table) tally(c *column, tick uint64) []group {
	groups := make([]group, c.values()+1)
	for i, r := range t.rows {
		groups[c.code(i)].add(r, tick)
	}
	return groups
}

// values counts the values of a column, in all and by their age.
func (t *table) values(c *column, tick uint64) (count int, byAge gains) {
	return countGroups(t.tally(c, tick)[1:])
}

// without counts the series that would be left if a column were dropped.
func (t *table) without(c *column) int {
	var keys keySet
	var groups []group
	for i, id := range t.ids.keys {
		key := id - c.term(c.code(i))
		at := keys.find(key)
		if at < 0 {
			at, groups = keys.add(key), append(groups, group{})
		}
		groups[at].add(t.rows[i], 0)
	}
	count, _ := countGroups(groups)
	return count
}
