package remotewrite

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cardguard/cardguard/series"
)

// arrangement says how a series' labels are sorted and edited. That depends only
// on the layout, which is the sequence of label names, and on the names in the
// edit. A fleet has few layouts, so each is worked out once. An arrangement never
// changes, and borrows nothing.
type arrangement struct {
	key uint64
	// sorted says that the labels as offered are in order, and all have values.
	sorted bool
	// name is the position of the metric name, or -1.
	name int
	// replicas and hidden are the positions of the replica labels, and of those
	// that the edit removes or replaces. Both go by name.
	replicas, hidden []uint16
	// listed has the positions of the labels that are not replica labels, by name. It is nil under an edit.
	listed []uint16
	// invalid is what is wrong with the names as offered.
	invalid error
	// order lists the labels of the output.
	order []pick
	// runs is order, with the labels that stay side by side joined.
	runs []pick
}

// pick is a label of the output, or in a run the first of several.
type pick struct {
	index uint16
	from  origin
	// more is how many labels follow it in a run.
	more uint8
}

type origin uint8

const (
	fromSeries origin = iota // index is a position in the series
	fromEdit                 // index is a position in Edit.Set
)

// extend adds a label to the hash of a layout. Without a value, its nameHash is zero.
func extend(layout, nameHash uint64) uint64 { return layout*0x9e3779b97f4a7c15 + nameHash + 1 }

// arrangementCache holds those of usual width, which take about 3 MB at worst.
// A key has two slots, so that two common layouts don't push each other out.
type arrangementCache struct {
	replicaLabels []string
	slots         [1024][2]atomic.Pointer[arrangement]
}

// get returns the arrangement of an entry under an edit. It may load the entry.
func (c *arrangementCache) get(key uint64, labels *labelReader, at *location, edit *series.Edit) *arrangement {
	slots := &c.slots[key%uint64(len(c.slots))]
	for i := range slots {
		if a := slots[i].Load(); a != nil && a.key == key {
			return a
		}
	}
	count := labels.load(at)
	names := labels.names[:0]
	for position := range uint16(count) {
		if name, value, _ := labels.get(position); value != "" {
			names = append(names, placedName{name, position})
		}
	}
	labels.names = names
	a := c.workOut(names, count, edit)
	a.key = key
	if len(a.order)+len(a.hidden) <= usualLabels {
		slots[1].Store(slots[0].Swap(a))
	}
	return a
}

func editKey(h series.Hasher, edit *series.Edit) (key uint64) {
	if edit == nil {
		return 0
	}
	for _, name := range edit.Remove {
		key = h.Pair(key, h.Term(name, "removed"))
	}
	for _, l := range edit.Set {
		if l.Value == "" {
			key = h.Pair(key, h.Term(l.Name, "emptied"))
		} else {
			key = h.Pair(key, h.Term(l.Name, "set"))
		}
	}
	return key
}

// workOut arranges count labels, given those that have a value.
func (c *arrangementCache) workOut(sorted []placedName, count int, edit *series.Edit) *arrangement {
	byName := func(a, b placedName) int { return strings.Compare(a.name, b.name) }
	a := &arrangement{name: -1, sorted: len(sorted) == count && slices.IsSortedFunc(sorted, byName)}
	slices.SortStableFunc(sorted, byName)
	a.invalid = checkNames(sorted)

	if edit == nil {
		edit = &series.Edit{}
		for _, l := range sorted {
			if !slices.Contains(c.replicaLabels, l.name) {
				a.listed = append(a.listed, l.position)
			}
		}
	}
	removed := edit.Remove
	if !slices.IsSorted(removed) {
		removed = slices.Sorted(slices.Values(removed))
	}
	a.order = make([]pick, 0, len(sorted)+len(edit.Set))
	next := 0 // in edit.Set
	set := func() {
		if edit.Set[next].Value != "" {
			a.order = append(a.order, pick{index: uint16(next), from: fromEdit})
		}
		next++
	}
	for _, l := range sorted {
		name, position := l.name, l.position
		if name == series.NameLabel {
			a.name = int(position)
		}
		for next < len(edit.Set) && edit.Set[next].Name < name {
			set()
		}
		replaced := next < len(edit.Set) && edit.Set[next].Name == name
		switch {
		case slices.Contains(c.replicaLabels, name):
			a.replicas = append(a.replicas, position)
			a.order = append(a.order, pick{index: position, from: fromSeries})
			if replaced {
				next++
			}
		case replaced || hasSorted(removed, name):
			a.hidden = append(a.hidden, position)
		default:
			a.order = append(a.order, pick{index: position, from: fromSeries})
		}
	}
	for next < len(edit.Set) {
		set()
	}
	a.runs = runsOf(a.order)
	return a
}

func runsOf(order []pick) (runs []pick) {
	for _, p := range order {
		if len(runs) > 0 {
			run := &runs[len(runs)-1]
			if p.from != fromEdit && run.from != fromEdit && p.index == run.last()+1 && run.more < math.MaxUint8 {
				run.more++
				continue
			}
		}
		runs = append(runs, p)
	}
	return runs
}

func (p pick) last() uint16 { return p.index + uint16(p.more) }

type placedName struct {
	name     string
	position uint16
}

func hasSorted(sorted []string, s string) bool {
	_, found := slices.BinarySearch(sorted, s)
	return found
}

var (
	errNoName    = errors.New("a series has no metric name")
	errEmptyName = errors.New("a series has a label without a name")
)

func checkNames(sorted []placedName) error {
	previous, named := "", false
	for _, l := range sorted {
		switch name := l.name; {
		case name == "":
			return errEmptyName
		case name == previous:
			return fmt.Errorf("a series has the label %.100q twice", name)
		case !isStorable(name):
			return notStorable("a label name", name)
		default:
			previous, named = name, named || name == series.NameLabel
		}
	}
	if !named {
		return errNoName
	}
	return nil
}
