package series

import (
	"fmt"
	"slices"
	"testing"
	"unsafe"

	"github.com/prometheus/prometheus/promql/parser"
	"pgregory.net/rapid"
)

func labelsOf(names, values *rapid.Generator[string]) *rapid.Generator[Labels] {
	return rapid.Custom(func(t *rapid.T) Labels {
		var flat []string
		for name, value := range rapid.MapOfN(names, values, 0, 5).Draw(t, "labels") {
			flat = append(flat, name, value)
		}
		return FromStrings(flat...)
	})
}

func TestFromStringsSortsAndLeavesOutEmptyValues(t *testing.T) {
	ls := FromStrings("zone", "a", "empty", "", "__name__", "up")
	if want := (Labels{{Name: "__name__", Value: "up"}, {Name: "zone", Value: "a"}}); !slices.Equal(ls, want) {
		t.Errorf("got %v", ls)
	}
	if ls.Metric() != "up" || ls.Get("zone") != "a" || ls.Get("empty") != "" {
		t.Errorf("misread %v", ls)
	}
}

func TestString(t *testing.T) {
	for want, ls := range map[string]Labels{
		`{}`:                    nil,
		`a:b`:                   FromStrings("__name__", "a:b"),
		`up{job="a\"\n\x1b"}`:   FromStrings("__name__", "up", "job", "a\"\n\x1b"),
		`{"a.b"}`:               FromStrings("__name__", "a.b"),
		`up{"1"="x","a:b"="y"}`: FromStrings("__name__", "up", "1", "x", "a:b", "y"),
	} {
		if got := ls.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestPrometheusReadsAStringBack(t *testing.T) {
	words := rapid.SampledFrom([]string{"up", "sum", "on", "by", "bool", "inf", "NaN", "offset", "and", "group_left", "atan2", "a:b", "\ufffd"})
	text := rapid.OneOf(words, rapid.StringN(1, 6, -1))
	rapid.Check(t, func(t *rapid.T) {
		want := append(labelsOf(text, text).Draw(t, "labels"), Label{Name: NameLabel, Value: text.Draw(t, "metric")})
		want.Sort()
		matchers, err := parser.NewParser(parser.Options{}).ParseMetricSelector(want.String())
		var got Labels
		for _, m := range matchers {
			got = append(got, Label{Name: m.Name, Value: m.Value})
		}
		if got.Sort(); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%s was read as %s: %v", want, got, err)
		}
	})
}

func TestAnEditTurnsOneLabelSetIntoAnother(t *testing.T) {
	sets := labelsOf(rapid.StringMatching(`[a-e]`), rapid.StringMatching(`[123]?`))
	h := NewHasher(1)
	var edit Edit
	byID := map[uint64]string{}
	rapid.Check(t, func(t *rapid.T) {
		before, after := sets.Draw(t, "before"), sets.Draw(t, "after")
		edit.Diff(before, after)
		if got := edit.Clone().Apply(nil, before); !slices.Equal(got, after) {
			t.Fatalf("%+v gives %s", edit, got)
		}
		unchanged := slices.Equal(before, after)
		if edit.IsEmpty() != unchanged || (h.EditID(&edit) == 0) != unchanged {
			t.Fatalf("%+v has the id %d", edit, h.EditID(&edit))
		}
		if slices.ContainsFunc(edit.Set, func(l Label) bool { return slices.Contains(before, l) }) {
			t.Fatalf("%+v sets what was there", edit)
		}
		if other, ok := byID[h.EditID(&edit)]; ok && other != fmt.Sprint(edit) {
			t.Fatalf("%v has the id of %s", edit, other)
		}
		byID[h.EditID(&edit)] = fmt.Sprint(edit)
	})
}

func TestClonesBorrowNothing(t *testing.T) {
	buffer := []byte("abc")
	borrowed := unsafe.String(&buffer[0], len(buffer))
	clone := (&Edit{Remove: []string{borrowed}, Set: Labels{{Name: borrowed, Value: borrowed, Term: 7}}}).Clone()
	clear(buffer)
	if clone.Remove[0] != "abc" || clone.Set[0] != (Label{"abc", "abc", 7}) {
		t.Errorf("got %+v", clone)
	}
}

func TestPartsOfAFamilyShareItsID(t *testing.T) {
	h := NewHasher(1)
	for _, c := range []struct {
		labels []string
		want   Part
		// stays is a label that looks like a bound, but is part of the family's identity.
		stays []string
	}{
		{labels: []string{NameLabel, "wait_bucket", "le", "0.5"}, want: Part{Bucket, "wait", "le", "0.5"}},
		{labels: []string{NameLabel, "wait_bucket", "vmrange", "1...2"}, want: Part{Bucket, "wait", "vmrange", "1...2"}},
		{labels: []string{NameLabel, "wait", "quantile", "0.9"}, want: Part{Quantile, "wait", "quantile", "0.9"}},
		{labels: []string{NameLabel, "wait_sum"}, want: Part{Kind: Sum, Family: "wait"}},
		{labels: []string{NameLabel, "wait_count"}, want: Part{Kind: Count, Family: "wait"}, stays: []string{"le", "1"}},
		{labels: []string{NameLabel, "token_bucket"}, want: Part{Family: "token_bucket"}},
		{labels: []string{NameLabel, "up"}, want: Part{Family: "up"}, stays: []string{"le", "1"}},
	} {
		rest := append([]string{"job", "api"}, c.stays...)
		ls := FromStrings(slices.Concat(c.labels, rest)...)
		part := PartOf(ls)
		if part != c.want {
			t.Errorf("%s: got %+v, want %+v", ls, part, c.want)
		}
		if family := FromStrings(append(rest, NameLabel, c.want.Family)...); h.FamilyID(h.ID(ls), ls, part) != h.ID(family) {
			t.Errorf("%s is not of the family %s", ls, family)
		}
	}
}
