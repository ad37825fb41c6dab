package remotewrite

import (
	"strings"
	"testing"

	"github.com/cardguard/cardguard/series"
)

// A label's three lengths each grow to two bytes somewhere in this range.
func TestLabelsOfEveryLength(t *testing.T) {
	for _, nameLength := range []int{1, 15, 16, 17, 122, 123, 127, 128} {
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
				if _, err := r.Labels(nil, i); err == nil {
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
			r := d.newRequest(must(d.boundsOf(body, Format{V1, encoding})))
			copy(r.buffer[len(raw):], strings.Repeat(label, 40))
			must(0, r.read(body, encoding))
			same(t, "id", r.Entries[0].ID, hasher.ID(series.FromStrings(all...)))
		}
	}
}
