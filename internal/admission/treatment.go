package admission

import (
	"slices"
	"strings"

	"github.com/cardguard/cardguard/series"
)

// Action is what the guard does with a series.
type Action uint8

// The actions.
const (
	Forward Action = iota
	// Route hands the series to the merger, since it may coincide with another.
	Route
	Drop
)

// Treatment is what the rules do to a series, whatever its metric and budgets.
// One often serves thousands of classes, and it never changes.
type Treatment struct {
	Action Action
	// Shared is true if an untouched series was flowing under the labels that the edit leads to.
	Shared bool
	// Foldable is true if a limit would fold the series, should it lose its place.
	Foldable bool
	// AllHidden is true if no report may show any value, and Hidden names labels for which that holds.
	AllHidden bool
	Hidden    []string
	// Edit and EditID are set for Route. The edit is empty for an untouched
	// series that a rewritten one coincides with.
	Edit   *series.Edit
	EditID uint64
	// Rule names the rule that last changed the series, or dropped or refused it.
	Rule string

	effects []effect
	// barrier is raised by each part of a histogram that is refused.
	barrier  *barrier
	validFor uint32 // the generation, or for Drop the refusal epoch
	// recheck marks a verdict that room in a budget would change, so that its
	// series are planned again in every slice.
	recheck bool
	folded  bool
	// isOutput marks an entry in the outputs table. Its Action is Route if
	// rewritten series lead there.
	isOutput bool
}

// hash covers every field but Rule, which the effects imply.
func (t *Treatment) hash(h series.Hasher) uint64 {
	flags := uint64(t.validFor)<<8 | uint64(t.Action)<<6 | flag(t.Shared, 1) | flag(t.Foldable, 2) |
		flag(t.AllHidden, 4) | flag(t.recheck, 8) | flag(t.folded, 16) | flag(t.isOutput, 32)
	key := mix(flags, t.EditID)
	for _, e := range t.effects {
		key = mix(key, e.tally.definition+uint64(e.kind))
	}
	for _, name := range t.Hidden {
		key = mix(key, h.Text(name))
	}
	if t.barrier != nil {
		key = mix(key, t.barrier.key)
	}
	return key
}

// clone returns a copy that borrows nothing.
func (t *Treatment) clone() *Treatment {
	out := *t
	out.effects, out.Hidden = slices.Clone(t.effects), slices.Clone(t.Hidden)
	for i, name := range out.Hidden {
		out.Hidden[i] = strings.Clone(name)
	}
	if t.Edit != nil {
		out.Edit = t.Edit.Clone()
	}
	return &out
}

// bytes is a generous estimate of the memory that it takes.
func (t *Treatment) bytes() int {
	n := 176 + 16*len(t.effects)
	for _, name := range t.Hidden {
		n += 24 + len(name)
	}
	if t.Edit != nil {
		n += 48
		for _, name := range t.Edit.Remove {
			n += 24 + len(name)
		}
		for _, l := range t.Edit.Set {
			n += 48 + len(l.Name) + len(l.Value)
		}
	}
	return n
}
