package load

import (
	"encoding/binary"
	"math"
	"net/http"
	"sync"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cardguard/cardguard/series"
)

const (
	contentTypeV1 = "application/x-protobuf"
	contentTypeV2 = "application/x-protobuf;proto=io.prometheus.write.v2.Request"
)

// The fields that the encoder writes and the sink reads.
const (
	v1Series, v2Symbol, v2Series protowire.Number = 1, 4, 5
	// Within a series of either version.
	labelsField, sampleField, v2Metadata protowire.Number = 1, 2, 5
)

type sample struct {
	timestamp int64
	value     float64
}

// An encoder builds one request at a time.
type encoder struct {
	v2, zstd, asOTLP bool
	samples          int
	otlp             otlpEncoder

	series, entry, field, compressed []byte

	symbols []byte
	refs    map[string]uint64
	// recent holds the previous series' symbols by position, and spares most look-ups in refs.
	recent []symbol
}

type symbol struct {
	text string
	ref  uint64
}

var (
	encoders = sync.Pool{New: func() any { return &encoder{refs: map[string]uint64{}} }}
	// NewWriter fails only on a bad option.
	zstdWriter, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
)

func (e *encoder) reset() {
	e.samples = 0
	e.otlp.reset()
	e.series, e.symbols, e.recent = e.series[:0], appendField(e.symbols[:0], v2Symbol, ""), e.recent[:0]
	clear(e.refs)
}

func (e *encoder) add(ls series.Labels, samples []sample) {
	if e.samples += len(samples); e.asOTLP {
		e.otlp.add(ls, samples)
		return
	}
	b := e.entry[:0]
	if e.v2 {
		refs := e.field[:0]
		for i, l := range ls {
			refs = binary.AppendUvarint(refs, e.ref(2*i, l.Name))
			refs = binary.AppendUvarint(refs, e.ref(2*i+1, l.Value))
		}
		b, e.field = appendField(b, labelsField, refs), refs
	} else {
		for i := range ls {
			b = AppendLabel(b, ls[i].Name, ls[i].Value)
		}
	}
	for _, s := range samples {
		var buf [20]byte
		body := binary.LittleEndian.AppendUint64(append(buf[:0], tag(1, protowire.Fixed64Type)), math.Float64bits(s.value))
		body = binary.AppendUvarint(append(body, tag(2, protowire.VarintType)), uint64(s.timestamp))
		b = appendField(b, sampleField, body)
	}
	number := v1Series
	if e.v2 {
		const counter, gauge = 1, 2
		metadata := []byte{tag(1, protowire.VarintType), gauge}
		if isCounter(ls.Metric()) {
			metadata[1] = counter
		}
		b, number = appendField(b, v2Metadata, metadata), v2Series
	}
	e.series, e.entry = appendField(e.series, number, b), b
}

func (e *encoder) ref(position int, text string) uint64 {
	if position == len(e.recent) {
		e.recent = append(e.recent, symbol{})
	}
	recent := &e.recent[position]
	if recent.text != text {
		ref, ok := e.refs[text]
		if !ok {
			ref = uint64(len(e.refs) + 1)
			e.refs[text], e.symbols = ref, appendField(e.symbols, v2Symbol, text)
		}
		*recent = symbol{text, ref}
	}
	return recent.ref
}

// finish returns the request, whose body is valid until the next, and starts another.
func (e *encoder) finish() Request {
	defer e.reset()
	if e.asOTLP {
		r := e.otlp.finish()
		r.Samples = e.samples
		return r
	}
	header := http.Header{"Content-Type": {contentTypeV1}, "Content-Encoding": {"snappy"}, "X-Prometheus-Remote-Write-Version": {"0.1.0"}}
	plain := e.series
	if e.v2 {
		e.symbols = append(e.symbols, e.series...)
		plain = e.symbols
		header.Set("Content-Type", contentTypeV2)
		header.Set("X-Prometheus-Remote-Write-Version", "2.0.0")
	}
	if e.zstd {
		e.compressed = zstdWriter.EncodeAll(plain, e.compressed[:0])
		header.Del("X-Prometheus-Remote-Write-Version")
		header.Set("Content-Encoding", "zstd")
		header.Set("X-VictoriaMetrics-Remote-Write-Version", "1")
	} else {
		e.compressed = snappy.Encode(e.compressed[:cap(e.compressed)], plain)
	}
	return Request{Body: e.compressed, Header: header, Samples: e.samples}
}

// AppendLabel appends a label as it stands in a 1.0 series.
func AppendLabel(b []byte, name, value string) []byte {
	size := 2 + protowire.SizeBytes(len(name)) + protowire.SizeBytes(len(value))
	b = binary.AppendUvarint(append(b, tag(labelsField, protowire.BytesType)), uint64(size))
	return appendField(appendField(b, 1, name), 2, value)
}

func appendField[T string | []byte](b []byte, number protowire.Number, content T) []byte {
	b = binary.AppendUvarint(append(b, tag(number, protowire.BytesType)), uint64(len(content)))
	return append(b, content...)
}

// tag is right for the fields up to 15, which take one byte.
func tag(number protowire.Number, kind protowire.Type) byte { return byte(number)<<3 | byte(kind) }
