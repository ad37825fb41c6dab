package series

import (
	"slices"
	"strings"
)

// Edit is the difference between a series as offered and as forwarded. Many
// series share one. It holds no value that it removes or replaces, and is never
// changed once made.
type Edit struct {
	// Remove names the labels to take out, in order.
	Remove []string
	// Set holds the labels to add or replace, in order.
	Set Labels
}

// Diff fills e with what turns before into after. The result borrows from both.
func (e *Edit) Diff(before, after Labels) {
	e.Remove, e.Set = e.Remove[:0], e.Set[:0]
	for len(before) > 0 || len(after) > 0 {
		switch {
		case len(before) > 0 && len(after) > 0 && before[0].Name == after[0].Name:
			if before[0].Value != after[0].Value {
				e.Set = append(e.Set, after[0])
			}
			before, after = before[1:], after[1:]
		case len(after) == 0 || len(before) > 0 && before[0].Name < after[0].Name:
			e.Remove, before = append(e.Remove, before[0].Name), before[1:]
		default:
			e.Set, after = append(e.Set, after[0]), after[1:]
		}
	}
}

// IsEmpty reports whether the edit changes nothing.
func (e *Edit) IsEmpty() bool { return len(e.Remove) == 0 && len(e.Set) == 0 }

// Apply appends the edited labels to dst.
func (e *Edit) Apply(dst, ls Labels) Labels {
	set := e.Set
	for _, l := range ls {
		for len(set) > 0 && set[0].Name < l.Name {
			dst, set = append(dst, set[0]), set[1:]
		}
		if len(set) > 0 && set[0].Name == l.Name {
			dst, set = append(dst, set[0]), set[1:]
		} else if !slices.Contains(e.Remove, l.Name) {
			dst = append(dst, l)
		}
	}
	return append(dst, set...)
}

// Clone returns a copy that borrows nothing.
func (e *Edit) Clone() *Edit {
	out := &Edit{Remove: make([]string, len(e.Remove)), Set: e.Set.Clone()}
	for i, name := range e.Remove {
		out.Remove[i] = strings.Clone(name)
	}
	return out
}

// EditID identifies an edit by its content. That of an empty edit is zero.
func (h Hasher) EditID(e *Edit) uint64 {
	sum := uint64(h.ID(e.Set))
	for _, name := range e.Remove {
		sum += h.Term(name, "")
	}
	return ID(sum).Mixed()
}
