package remotewrite

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/prometheus/prompb"

	"github.com/cardguard/cardguard/series"
)

// A label's three lengths each grow to two bytes somewhere in this range.
func TestLabelsOfEveryLength(t *testing.T) {
	for _, nameLength := range []int{1, 15, 16, 17, 122, 123, 127, 128, 255, 256} {
		for valueLength := 1; valueLength <= 140; valueLength++ {
			name, value := strings.Repeat("n", nameLength), noise(valueLength)
			all := []string{"__name__", "up", name, value, "z", "é"}
			r := decodeSeries(t, V1, sampled(all...),
				sampled("__name__", "up", name, value[1:]+"\xc3", "z", "1"),
				sampled("__name__", "up\xc3", name, value),
				sampled("__name__", "up", name, value, "z", "\xa9"))
			want := series.FromStrings(all...)
			same(t, "id", r.Entries[0].ID, hasher.ID(want))
			same(t, "labels", must(r.Labels(nil, 0)).String(), want.String())
			for i := 1; i < len(r.Entries); i++ {
				if _, err := r.Labels(nil, i); err == nil || r.Check(i) == nil {
					t.Fatalf("with lengths of %d and %d, series %d passes for UTF-8", nameLength, valueLength, i)
				}
			}
		}
	}
}

// The scan loads bytes past the body, where a pooled buffer has those of the request before.
func TestWhatFollowsTheBodyInItsBufferIsIgnored(t *testing.T) {
	const label = "\x0a\x06\x0a\x01z\x12\x01v"
	for _, encoding := range []Encoding{Snappy, Zstd} {
		// The last bodies fill the smallest buffer to its end, and pass it.
		for length := minPooledBytes - 60; length < minPooledBytes; length++ {
			all := []string{"__name__", noise(length), "a", "1"}
			s := sampled(all...)
			s.Samples = nil
			raw := marshal(V1, s)
			d, body := newDecoder(0), compress(raw, encoding)
			r := d.newRequest(must(d.boundsOf(body, Format{Version: V1, Encoding: encoding})))
			copy(r.buffer[len(raw):], strings.Repeat(label, 40))
			must(0, d.read(r, body, Format{Encoding: encoding}))
			same(t, "id", r.Entries[0].ID, hasher.ID(series.FromStrings(all...)))
		}
	}
}

// Short labels outnumber the room that a request has for keeping them.
func TestLabelsPastThoseThatAreKept(t *testing.T) {
	var offered, edited []prompb.TimeSeries
	for i := range 300 {
		all := []string{"__name__", fmt.Sprint("m", i)}
		for name := range 10 + i%usualLabels {
			all = append(all, fmt.Sprint("l", 10+name), fmt.Sprint(i%7))
		}
		offered, edited = append(offered, sampled(all...)), append(edited, sampled(slices.Delete(all, 6, 8)...))
	}
	r, edit := decodeSeries(t, V1, offered...), &series.Edit{Remove: []string{"l12"}}
	if first, last := r.locations[0], r.locations[len(r.Entries)-1]; first.keptLabels == 0 || last.keptLabels > 0 {
		t.Fatalf("%d labels are kept of the first series, and %d of the last", first.keptLabels, last.keptLabels)
	}
	for i := range slices.Backward(offered) {
		ls := must(r.Labels(nil, i))
		same(t, "id", hasher.ID(ls), r.Entries[i].ID)
		same(t, "labels", ls.String(), must(decodeSeries(t, V2, offered[i]).Labels(nil, 0)).String())
		r.Edit(i, edit)
	}
	same(t, "output", string(rawOf(r.Encode(V1))), string(marshal(V1, edited...)))
}
