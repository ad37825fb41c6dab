package remotewrite

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/model/value"
	"github.com/prometheus/prometheus/prompb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cardguard/cardguard/series"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func same[T any](t failer, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Fatalf("%s:\n got %s\nwant %s", what, g, w)
	}
}

// sharedDecoder lets each case meet the buffers and arrangements of those before it.
var sharedDecoder = newDecoder(0)

// checkAgreement holds the decoder to the model, for any bytes at all: on what it
// refuses, what it reads, and what it writes after drops and edits drawn from seed.
func checkAgreement(t failer, format Format, raw []byte, seed uint64) {
	want, wantErr := parseModel(format.Version, raw)
	body := compress(raw, format.Encoding)
	r, err := sharedDecoder.Decode(body, format)
	if err != nil {
		onPurpose := !strings.Contains(err.Error(), "malformed")
		if wantErr == nil && !onPurpose && isStrict(raw, grammars[format.Version]) {
			t.Fatalf("refused a sound body: %v", err)
		}
		return
	}
	defer r.Release()
	if wantErr != nil {
		t.Fatalf("read a body that Prometheus refuses: %v", wantErr)
	}
	same(t, "entries", len(r.Entries), len(want.Series))
	for i, s := range want.Series {
		checkIdentity(t, r, i, s)
		checkData(t, r, i, s)
	}
	var got, families []string
	for family, metricType := range r.Metadata() {
		got = append(got, family, string(metricType))
	}
	for _, m := range want.Metadata {
		families = append(families, m.MetricFamilyName, string(modelType(int32(m.Type))))
	}
	same(t, "metadata", got, families)
	checkOutput(t, r, want, rand.New(rand.NewPCG(seed, 0)))
}

func modelType(number int32) model.MetricType {
	if name, ok := prompb.MetricMetadata_MetricType_name[number]; ok {
		return model.MetricType(strings.ToLower(name))
	}
	return model.MetricTypeUnknown
}

func checkIdentity(t failer, r *Request, i int, s modelSeries) {
	own, replica, valid := s.offered()
	before := series.FromStrings("already", "there")
	got, err := r.Labels(before, i)
	if (err == nil) != valid {
		t.Fatalf("entry %d: valid is %v, but the error is %v", i, valid, err)
	}
	if !valid {
		same(t, "labels of an invalid series", got, before)
		if _, _, validAlone := (modelSeries{Labels: slices.DeleteFunc(tidied(s.Labels), isReplica)}).offered(); validAlone && r.Entries[i].ID == hasher.ID(own) {
			t.Fatalf("entry %d is invalid, but has the id of %s", i, own)
		}
		return
	}
	same(t, "labels", []series.Label(got), slices.Concat[[]series.Label](before, own))
	terms, _ := r.LabelTerms(i)
	same(t, "number of terms", len(terms), len(own))
	for n, l := range own {
		same(t, "term", terms[n], l.Term)
		same(t, "label", r.Label(i, n), l)
	}
	same(t, "replica labels", []series.Label(r.ReplicaLabels(nil, i)), replica)
	same(t, "metric", r.Metric(i), own.Metric())
	for _, names := range [][]string{{"job"}, {"a", "le", "absent"}, {"b", "ab", "zone"}, nil} {
		named := slices.DeleteFunc(slices.Clone(own), func(l series.Label) bool { return !slices.Contains(names, l.Name) })
		same(t, "terms", r.Terms(i, names), uint64(hasher.ID(named)))
	}
	same(t, "id", r.Entries[i].ID, hasher.ID(own))
	same(t, "replica", r.Entries[i].Replica, uint64(hasher.ID(replica)))
}

func checkData(t failer, r *Request, i int, s modelSeries) {
	e := r.Entries[i]
	same(t, "counts", Counts{int(e.Samples), int(e.Histograms), int(e.Exemplars)}, s.counts())
	var samples []modelPoint
	for _, p := range r.Samples(nil, i) {
		samples = append(samples, modelPoint{Bits: math.Float64bits(p.Value), Timestamp: p.Timestamp})
	}
	same(t, "samples", samples, s.translated().Samples)

	if hs, err := r.Histograms(nil, i); err == nil {
		same(t, "histograms", len(hs), len(s.Histograms))
		for j, h := range hs {
			same(t, "histogram time", h.Timestamp, s.Histograms[j].Timestamp)
			same(t, "histogram sum", math.Float64bits(h.Value.Sum), s.Histograms[j].Bits)
		}
	}
	for _, h := range s.Histograms {
		samples = append(samples, h.modelPoint)
	}
	newest, stale := int64(0), len(samples) > 0
	for j, p := range samples {
		if stale = stale && p.Bits == value.StaleNaN; j == 0 || p.Timestamp > newest {
			newest = p.Timestamp
		}
	}
	same(t, "timestamp", r.Timestamp(i), newest)
	if len(s.Samples) == 0 || len(s.Histograms) == 0 {
		same(t, "ends stale", e.Stale, len(samples) > 0 && samples[len(samples)-1].Bits == value.StaleNaN)
	}
	same(t, "only stale", r.OnlyStale(i), stale)
	if !s.dangling {
		same(t, "type", r.Type(i), modelType(s.Inline.Type))
	}
}

func checkExemplars(t failer, r *Request, i int, edit *series.Edit, want modelSeries) {
	got := r.Exemplars(nil, i, edit)
	same(t, "exemplars", len(got), len(want.Exemplars))
	for j, e := range got {
		var labels []string
		for _, l := range tidied(want.Exemplars[j].Labels) {
			labels = append(labels, l.Name+"="+l.Value)
		}
		var gotLabels []string
		for _, l := range e.Labels {
			gotLabels = append(gotLabels, l.Name+"="+l.Value)
		}
		// Labels of one name may come in any order.
		same(t, "exemplar labels", slices.Sorted(slices.Values(gotLabels)), slices.Sorted(slices.Values(labels)))
		same(t, "exemplar", [2]uint64{math.Float64bits(e.Value), uint64(e.Timestamp)}, [2]uint64{want.Exemplars[j].Bits, uint64(want.Exemplars[j].Timestamp)})
	}
}

// randomEdit removes, replaces and adds labels, with strings that the series has too.
func randomEdit(random *rand.Rand, s modelSeries) *series.Edit {
	names, values := []string{"__replica__", "added", "job", "zz"}, []string{"", "new", "job", strings.Repeat("long", 40)}
	for _, l := range tidied(s.Labels) {
		names, values = append(names, l.Name), append(values, l.Value)
	}
	edit := &series.Edit{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		switch random.IntN(6) {
		case 0:
			edit.Remove = append(edit.Remove, name)
		case 1:
			edit.Set = append(edit.Set, series.Label{Name: name, Value: values[random.IntN(len(values))]})
		}
	}
	return edit
}

func checkOutput(t failer, r *Request, in modelRequest, random *rand.Rand) {
	want := modelRequest{Metadata: in.Metadata, Unknown: in.Unknown}
	var kept, removed Counts
	touches := random.IntN(4) > 0
	for i, s := range in.Series {
		_, _, valid := s.offered()
		edit := &series.Edit{}
		if choice := random.IntN(4); touches && choice == 0 {
			r.Drop(i)
			s.dangling = true
		} else if touches && choice > 1 && valid {
			edit = randomEdit(random, s)
			r.Edit(i, edit)
		}
		if s.dangling {
			removed = removed.Plus(s.counts())
			continue
		}
		kept, s = kept.Plus(s.counts()), s.edited(edit)
		want.Series = append(want.Series, s)
		checkExemplars(t, r, i, edit, s)
	}
	same(t, "kept", r.Kept(), kept)
	same(t, "removed", r.Removed(), removed)
	same(t, "empty", r.IsEmpty(), len(want.Series)+len(want.Metadata) == 0)

	body := r.Encode(r.Native())
	got := must(parseModel(r.Version, rawOf(body)))
	same(t, "counts of the body", body.Counts, kept)
	same(t, "output", got, want)
	if r.Version == V1 {
		checkTranslationToV2(t, must(parseModel(V2, rawOf(r.Encode(V2)))), want)
		return
	}
	if !bytes.Equal(rawOf(body), []byte(r.data)) {
		checkSymbols(t, got)
	}
	// What becomes of custom buckets has tests of its own. Here it must only be well formed.
	must(parseModel(V1, rawOf(r.Encode(V1))))
	for i, s := range in.Series {
		if s.hasCustomBuckets() {
			r.Drop(i)
		}
	}
	want.Series = slices.DeleteFunc(want.Series, modelSeries.hasCustomBuckets)
	checkTranslation(t, must(parseModel(V1, rawOf(r.Encode(V1)))), want)
}

func checkTranslationToV2(t failer, got, in modelRequest) {
	checkSymbols(t, got)
	var want modelRequest
	for i, s := range in.Series {
		s = s.translated()
		known := func(ls []modelLabel) (out []modelLabel) {
			for _, l := range ls {
				out = append(out, modelLabel{Name: l.Name, Value: l.Value})
			}
			return out
		}
		s.Labels = known(s.Labels)
		for j := range s.Exemplars {
			s.Exemplars[j].Labels = known(s.Exemplars[j].Labels)
		}
		if i < len(got.Series) && slices.ContainsFunc(in.Metadata, func(m prompb.MetricMetadata) bool {
			return got.Series[i].Inline == modelInline{Type: int32(m.Type), Help: m.Help, Unit: m.Unit} &&
				slices.ContainsFunc(append(s.Labels, modelLabel{Name: series.NameLabel}), func(l modelLabel) bool {
					return l.Name == series.NameLabel && strings.HasPrefix(l.Value, m.MetricFamilyName)
				})
		}) {
			s.Inline = got.Series[i].Inline
		}
		want.Series = append(want.Series, s)
	}
	same(t, "translation to 2.0", got, want)
}

// checkSymbols checks that a table which was written anew holds nothing but what is in use.
func checkSymbols(t failer, m modelRequest) {
	used := map[string]bool{"": true}
	for _, s := range m.Series {
		used[s.Inline.Help], used[s.Inline.Unit] = true, true
		ls := slices.Clone(s.Labels)
		for _, e := range s.Exemplars {
			ls = append(ls, e.Labels...)
		}
		for _, l := range ls {
			used[l.Name], used[l.Value] = true, true
		}
	}
	same(t, "first symbol", m.symbols[0], "")
	for _, symbol := range m.symbols {
		if !used[symbol] {
			t.Fatalf("the symbol %q is left over", symbol)
		}
	}
}

func checkTranslation(t failer, got, in modelRequest) {
	want := modelRequest{Metadata: got.Metadata}
	for _, s := range in.Series {
		want.Series = append(want.Series, s.translated())
	}
	same(t, "translation", got, want)
	for _, m := range got.Metadata {
		if !slices.ContainsFunc(in.Series, func(s modelSeries) bool {
			return s.Inline.Type == int32(m.Type) && s.Inline.Help == m.Help && s.Inline.Unit == m.Unit &&
				slices.ContainsFunc(s.Labels, func(l modelLabel) bool {
					return l.Name == series.NameLabel && strings.HasPrefix(l.Value, m.MetricFamilyName)
				})
		}) {
			t.Fatalf("no series has the metadata %v", m)
		}
	}
}

// grammar says which fields of a message hold messages, or packed numbers.
type grammar struct {
	messages         map[protowire.Number]grammar
	varints, doubles []protowire.Number
}

var (
	histogramGrammar = grammar{map[protowire.Number]grammar{8: {}, 11: {}}, []protowire.Number{9, 12}, []protowire.Number{10, 13, 16}}
	grammars         = [...]grammar{
		V1: {messages: map[protowire.Number]grammar{3: {}, 1: {messages: map[protowire.Number]grammar{
			1: {}, 2: {}, 3: {messages: map[protowire.Number]grammar{1: {}}}, 4: histogramGrammar,
		}}}},
		V2: {messages: map[protowire.Number]grammar{5: {varints: []protowire.Number{1}, messages: map[protowire.Number]grammar{
			2: {}, 3: histogramGrammar, 4: {varints: []protowire.Number{1}}, 5: {},
		}}}},
	}
)

// isStrict reports whether a message is proto3 by the book. Generated code also
// lets groups, field numbers out of range and overlong packed numbers pass.
func isStrict(message []byte, g grammar) bool {
	for len(message) > 0 {
		number, wire, size := protowire.ConsumeField(message)
		if size < 0 || !number.IsValid() || wire == protowire.StartGroupType {
			return false
		}
		if wire == protowire.BytesType {
			_, _, head := protowire.ConsumeTag(message)
			content, _ := protowire.ConsumeBytes(message[head:])
			if inner, ok := g.messages[number]; ok && !isStrict(content, inner) || slices.Contains(g.doubles, number) && len(content)%8 != 0 {
				return false
			}
			for slices.Contains(g.varints, number) && len(content) > 0 {
				_, n := protowire.ConsumeVarint(content)
				if n < 0 {
					return false
				}
				content = content[n:]
			}
		}
		message = message[size:]
	}
	return true
}
