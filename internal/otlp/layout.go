package otlp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// layout says where each label of a point comes from. It holds for all points with the
// same attribute keys in the same order, and shared labels of the same names.
type layout struct {
	keys []string
	// shape and bound are those that it was made for.
	shape, bound string
	// slots is sorted by name.
	slots []slot
	// collisions lists the attributes that get one name, in the order in which their values are joined.
	collisions [][]int16
	invalid    error
}

// slot is one label. An index is none if the label has no such source.
type slot struct {
	name              string
	attribute, shared int16
	isBound           bool
	// head is the label's field up to its value, but for two lengths, if the name is short enough.
	head [headBytes]byte
}

const (
	none      = -1
	headBytes = 32
	// labelOverhead is the tags and lengths of a short label.
	labelOverhead = 6
)

func (l *layout) fits(attributes []pair, shape, bound string) bool {
	if l == nil || l.invalid != nil || len(l.keys) != len(attributes) || l.shape != shape || l.bound != bound {
		return false
	}
	for i, key := range l.keys {
		if key != attributes[i].name {
			return false
		}
	}
	return true
}

// layout also leaves a slot for bound, which is le, quantile or "".
func (n *namer) layout(attributes []pair, s *shared, bound string) *layout {
	var room [512]byte
	key := protowire.AppendString(protowire.AppendString(room[:0], s.shape), bound)
	for _, a := range attributes {
		if len(a.name) > maxNameBytes {
			return &layout{invalid: errLongName}
		}
		key = protowire.AppendString(key, a.name)
	}
	l, ok := n.layouts.get(key)
	if !ok {
		l = &layout{shape: strings.Clone(s.shape), bound: bound}
		l.addAttributes(attributes, n)
		l.addShared(s)
		n.layouts.put(key, l, 128+3*len(key)+128*len(l.slots))
	}
	return l
}

func (l *layout) addAttributes(attributes []pair, n *namer) {
	// The keys are compared for every point, so they lie side by side.
	var joined strings.Builder
	for _, a := range attributes {
		joined.WriteString(a.name)
	}
	var slots []slot
	rest := strings.Clone(joined.String())
	for i, a := range attributes {
		key := rest[:len(a.name)]
		rest = rest[len(key):]
		// Without escaping Prometheus takes any key, even one of underscores alone.
		name, err := key, error(nil)
		if !n.labels.UTF8Allowed || key == "" {
			name, err = n.labels.Build(key)
		}
		l.keys, l.invalid = append(l.keys, key), cmp.Or(l.invalid, err)
		slots = append(slots, slot{name: name, attribute: int16(i), shared: none})
	}
	slices.SortStableFunc(slots, func(a, b slot) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(l.keys[a.attribute], l.keys[b.attribute]))
	})
	for len(slots) > 0 {
		first := slots[0]
		var alike []int16
		for ; len(slots) > 0 && slots[0].name == first.name; slots = slots[1:] {
			alike = append(alike, slots[0].attribute)
		}
		if l.slots = append(l.slots, first); len(alike) > 1 {
			l.collisions = append(l.collisions, alike)
		}
	}
	if len(l.collisions) > 0 && n.labels.UTF8Allowed {
		l.invalid = fmt.Errorf("the attribute %.100q is there twice", l.keys[l.collisions[0][0]])
	}
}

var errTooManyLabels = fmt.Errorf("it would have more than %d labels, which is a fixed limit", maxLabels)

func (l *layout) addShared(s *shared) {
	for i, label := range s.labels {
		slot := l.slotFor(label.name)
		if slot.shared = int16(i); !label.yields {
			slot.attribute = none
		}
	}
	if l.bound != "" {
		l.slotFor(l.bound).isBound = true
	}
	if len(l.slots) > maxLabels {
		l.invalid = errTooManyLabels
	}
	for i := range l.slots {
		if s := &l.slots[i]; len(s.name)+labelOverhead <= headBytes {
			head := appendText([]byte{tag(seriesLabels, protowire.BytesType), 0}, labelName, s.name)
			copy(s.head[:], append(head, tag(labelValue, protowire.BytesType)))
		}
	}
}

func (l *layout) slotFor(name string) *slot {
	at, found := slices.BinarySearchFunc(l.slots, name, func(s slot, name string) int { return strings.Compare(s.name, name) })
	if !found {
		l.slots = slices.Insert(l.slots, at, slot{name: strings.Clone(name), attribute: none, shared: none})
	}
	return &l.slots[at]
}
