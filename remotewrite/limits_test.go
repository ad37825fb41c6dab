package remotewrite

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/prometheus/prompb"
	writev2 "github.com/prometheus/prometheus/prompb/io/prometheus/write/v2"

	"github.com/cardguard/cardguard/series"
)

// streamedZstd compresses without stating the size.
func streamedZstd(raw []byte) []byte {
	var out bytes.Buffer
	w := must(zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)))
	must(w.Write(raw))
	must(0, w.Flush())
	must(0, w.Close())
	return out.Bytes()
}

func noise(size int) string {
	random, b := rand.New(rand.NewPCG(5, 6)), make([]byte, size)
	for i := range b {
		b[i] = byte(' ' + random.IntN(90))
	}
	return string(b)
}

func allocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func repeated(field string, count int) []byte { return bytes.Repeat([]byte(field), count) }

// sharing returns a 2.0 body whose series all refer to one symbol.
func sharing(symbol string, count int, s writev2.TimeSeries) []byte {
	request := writev2.Request{Symbols: []string{"", "__name__", "m", symbol, "text"}, Timeseries: slices.Repeat([]writev2.TimeSeries{s}, count)}
	return must(request.Marshal())
}

func TestRefusalsSayWhy(t *testing.T) {
	const limit = 1 << 20
	v1, v2, v1Zstd := Format{Version: V1, Encoding: Snappy}, Format{Version: V2, Encoding: Snappy}, Format{Version: V1, Encoding: Zstd}
	snappy := func(raw []byte) []byte { return compress(raw, Snappy) }
	sound := marshal(V1, fleet(50)...)
	wide := prompb.TimeSeries{Labels: slices.Repeat(pairs("a", "b"), maxLabels+1)}
	wideExemplar := prompb.TimeSeries{Exemplars: []prompb.Exemplar{{Labels: wide.Labels}}}
	const advice = ": send smaller requests, or raise --write.max-request-size"
	for _, c := range []struct {
		name   string
		format Format
		body   []byte
		want   string
	}{
		{"no body", v1, nil, "the body is empty"},
		{"uncompressed", v1, sound, "not valid snappy"},
		{"snappy cut short", v1, snappy(sound)[:200], "not valid snappy"},
		{"snappy that overstates its size", v1, []byte("\x80\x80\x20\x00a"), "not valid snappy"},
		{"snappy called zstd", v1Zstd, snappy(sound), "not valid zstd"},
		{"zstd cut short", v1Zstd, compress(sound, Zstd)[:200], "cut short"},
		{"snappy bomb", v1, snappy(make([]byte, limit+1)), "1048577 bytes once decompressed, and the limit is 1048576" + advice},
		{"zstd bomb", v1Zstd, compress(make([]byte, 8*limit), Zstd), "8388608 bytes once decompressed, and the limit is 1048576" + advice},
		{"zstd bomb of no stated size", v1Zstd, streamedZstd(make([]byte, 16*limit)), "1048577 bytes once decompressed, and the limit is 1048576" + advice},
		{"zstd bomb in frames", v1Zstd, bytes.Repeat(compress(make([]byte, limit/2), Zstd), 9), "once decompressed"},
		{"text", v1, snappy([]byte("# HELP up Whether it is up.\nup 1\n")), "not remote write 1.0: malformed"},
		{"a bad sample", v1, snappy([]byte("\x0a\x04\x12\x02\x08\x01")), "malformed sample at or after series 1"},
		{"1.0 called 2.0", v2, snappy(sound), "looks like remote write 1.0"},
		{"a first symbol with text", v2, snappy([]byte("\x22\x01a")), "first symbol must be empty"},
		{"many empty series", v1, snappy(repeated("\x0a\x00", limit/2)), "524288 series, and the limit is 9216" + advice},
		{"many empty 2.0 series", v2, snappy(repeated("\x2a\x00", limit/2)), "524288 series, and the limit is 9216" + advice},
		{"some empty series", v1, snappy(repeated("\x0a\x00", 5000)), "5000 series, and the limit for its size is 1408"},
		{"many empty symbols", v2, snappy(repeated("\x22\x00", limit/2)), "524288 symbols, and the limit is 17408" + advice},
		{"many empty samples", v1, snappy(marshal(V1, prompb.TimeSeries{Samples: make([]prompb.Sample, 100_000)})), "100000 samples, and the limit is 66560" + advice},
		{"many empty histograms", v1, snappy(marshal(V1, prompb.TimeSeries{Histograms: make([]prompb.Histogram, 20_000)})), "20000 histograms, exemplars and exemplar labels"},
		{"many labels", v1, snappy(marshal(V1, wide)), "more than 1024 labels"},
		{"many 2.0 labels", v2, snappy(marshal(V2, wide)), "more than 1024 labels"},
		{"many exemplar labels", v1, snappy(marshal(V1, wideExemplar)), "more than 1024 labels"},
		{"many 2.0 exemplar labels", v2, snappy(marshal(V2, wideExemplar)), "more than 1024 labels"},
		{"a large symbol in many series", v2, snappy(sharing(noise(limit/4), 1000, writev2.TimeSeries{LabelsRefs: []uint32{1, 3}})), "1048608 bytes of labels once its symbols are written out, and the limit is 1048576" + advice},
		{"a large symbol in many exemplars", v2, snappy(sharing(noise(limit/4), 1000, writev2.TimeSeries{Exemplars: []writev2.Exemplar{{LabelsRefs: []uint32{4, 3}}}})), "bytes of labels"},
		{"a series that is a number", v1, snappy([]byte("\x08\x01")), "malformed series"},
		{"a symbol that is a number", v2, snappy([]byte("\x20\x01")), "malformed symbol"},
		{"large metadata", v2, snappy(sharing("x", 1, writev2.TimeSeries{Metadata: writev2.Metadata{XXX_unrecognized: repeated("\x30\x01", 3000)}})), "6000 bytes, and the fixed limit is 4096"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var err error
			allocated := allocatedBy(func() { _, err = newDecoder(limit).Decode(c.body, c.format) })
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if allocated > 4*limit {
				t.Errorf("refusing it took %d bytes", allocated)
			}
		})
	}
}

func TestZstdInEveryFraming(t *testing.T) {
	raw := marshal(V1, fleet(1000)...)
	for name, body := range map[string][]byte{
		"size stated":  compress(raw, Zstd),
		"size unknown": streamedZstd(raw),
		"in frames":    slices.Concat([]byte("\x50\x2a\x4d\x18\x02\x00\x00\x00hi"), compress(raw[:999], Zstd), streamedZstd(raw[999:])),
	} {
		r, err := newDecoder(len(raw)).Decode(body, Format{Version: V1, Encoding: Zstd})
		if err != nil || !bytes.Equal(rawOf(r.Encode(V1)), raw) {
			t.Errorf("%s: not forwarded as it came: %v", name, err)
		}
	}
}

func TestStringsThatPrometheusCannotHoldMakeASeriesInvalid(t *testing.T) {
	long := strings.Repeat("x", maxStringBytes+1)
	for _, v := range versions {
		r := decodeSeries(t, v, sampled("__name__", "up", "text", long), sampled("__name__", "up"))
		if _, err := r.Labels(nil, 0); err == nil || !strings.Contains(err.Error(), "16777216 bytes") {
			t.Errorf("%s: got %v", v, err)
		}
		must(r.Labels(nil, 1))
	}
}

func TestOutputPastTheLimitIsAnError(t *testing.T) {
	const limit = 1 << 20
	edited := must(newDecoder(limit).Decode(compress(marshal(V1, fleet(100)...), Snappy), Format{}))
	for i := range edited.Entries {
		edited.Edit(i, &series.Edit{Set: series.FromStrings("text", strings.Repeat("x", limit/4))})
	}
	request := writev2.Request{Symbols: []string{"", "__name__", noise(limit / 4)}}
	for i := range uint32(100) {
		request.Symbols = append(request.Symbols, fmt.Sprint("metric", i))
		request.Timeseries = append(request.Timeseries, writev2.TimeSeries{LabelsRefs: []uint32{1, 3 + i}, Metadata: writev2.Metadata{HelpRef: 2}})
	}
	described := must(newDecoder(limit).Decode(compress(must(request.Marshal()), Snappy), Format{Version: V2}))
	for _, r := range []*Request{edited, described} {
		body := r.Encode(V1)
		if err, ok := errors.AsType[*LimitError](body.Err); !ok || err.Limit != limit || err.Value > 2*limit || body.Snappy != nil {
			t.Errorf("%s: got %d bytes and %v", r.Version, len(body.Snappy), body.Err)
		}
		r.Release()
	}
}

func TestOutsizeOutputsTakeTurns(t *testing.T) {
	d := newDecoder(0)
	body := compress(sharing(noise(2*chunkBytes), 12, writev2.TimeSeries{LabelsRefs: []uint32{1, 2, 4, 3}}), Snappy)
	var group sync.WaitGroup
	holders := 0 // The race detector sees it if two hold the turn.
	for range 4 {
		group.Go(func() {
			r := must(d.Decode(body, Format{Version: V2}))
			defer r.Release()
			out := r.Encode(V1)
			holders++
			if got := must(parseModel(V1, rawOf(out))); len(got.Series) != 12 || holders != 1 || d.outsize.TryLock() {
				t.Errorf("%d series, with %d requests holding the turn", len(got.Series), holders)
			}
			holders--
		})
	}
	group.Wait()
}

func TestFootprintIsABound(t *testing.T) {
	var tiny, random []prompb.TimeSeries
	text := noise(2000 * 300)
	for i := range 5000 {
		tiny = append(tiny, prompb.TimeSeries{Labels: pairs("__name__", fmt.Sprint(i)), Samples: []prompb.Sample{{Timestamp: someTime}}})
	}
	for i := range 2000 {
		random = append(random, sampled("text", text[i*300:][:300], "__name__", "m"))
	}
	wide := sampled("__name__", "m")
	for i := range maxLabels - 1 {
		wide.Labels = append(wide.Labels, pairs(fmt.Sprint(i), "v")...)
	}
	wide.Exemplars = []prompb.Exemplar{{Labels: wide.Labels}}
	edit := &series.Edit{Remove: []string{"job"}, Set: series.FromStrings("host", "a")}
	for name, all := range map[string][]prompb.TimeSeries{"fleet": fleet(2000), "one": fleet(1), "tiny": tiny, "incompressible": random, "wide": {wide}} {
		for _, v := range versions {
			body := compress(marshal(v, all...), Snappy)
			footprint, decoded, allocated := must(newDecoder(0).Footprint(body, Format{Version: v})), 0, math.MaxInt
			// Under the race detector pools lose items at random, and the compressor then makes its table anew.
			for range 6 {
				d := newDecoder(0)
				allocated = min(allocated, allocatedBy(func() {
					r := must(d.Decode(body, Format{Version: v}))
					r.Watch(func(footprint int) { decoded = max(decoded, footprint) })
					for i := range r.Entries {
						r.Edit(i, edit)
					}
					if r.Encode(v); v == V2 {
						r.Encode(V1)
					}
					r.Release()
				}))
			}
			t.Logf("%s in %s: %d of %d bytes, and of %d once decoded", name, v, allocated, footprint, decoded)
			if allocated > decoded || decoded > footprint || name == "fleet" && footprint > 5<<20 {
				t.Errorf("%s in %s: allocated %d bytes, with a footprint of %d and then %d", name, v, allocated, footprint, decoded)
			}
		}
	}
}

func liveHeap() int {
	// Pools take two collections to empty.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTheFootprintFallsToWhatIsHeld(t *testing.T) {
	for _, v := range versions {
		d, body := newDecoder(0), compress(marshal(v, fleet(2000)...), Snappy)
		before, last := liveHeap(), 0
		r := must(d.Decode(body, Format{Version: v}))
		r.Watch(func(footprint int) { last = footprint })
		decoded := last
		r.Only([]int{1}).Encode(v)
		same(t, "the footprint after a part was encoded", last, decoded)
		r.Drop(0)
		if r.Encode(v); v == V2 {
			r.Encode(V1)
		}
		if held := liveHeap() - before; held > last || last > held+128<<10 {
			t.Errorf("%s: it holds %d bytes, with a footprint of %d", v, held, last)
		}
		r.Release()
	}
}

func TestFootprintRefusesABombUnopened(t *testing.T) {
	_, err := newDecoder(0).Footprint([]byte("\x80\x80\x80\x20"), Format{})
	same(t, "error", err, error(&LimitError{"bytes once decompressed", 64 << 20, DefaultMaxDecodedBytes}))
}

func TestLargeBuffersAreNotKept(t *testing.T) {
	d := newDecoder(0)
	large := must(d.Decode(compress(marshal(V1, sampled("text", strings.Repeat("x", maxPooledBytes))), Snappy), Format{}))
	large.Release()
	for i := range d.pools[V1] {
		if d.pools[V1][i].Get() != nil {
			t.Error("it was pooled")
		}
	}
}
