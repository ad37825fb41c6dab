package otlp

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

const (
	protobufType = "application/x-protobuf"
	jsonType     = "application/json"
)

// Compression is a Content-Encoding.
type Compression string

// The encodings that exporters use.
const (
	None Compression = ""
	Gzip Compression = "gzip"
	Zstd Compression = "zstd"
)

// Format says how to read a body, and how to answer it.
type Format struct {
	JSON        bool
	Compression Compression
}

// FormatOf reads a request's headers. An error calls for status 415, and the format still serves for that answer.
func FormatOf(h http.Header) (f Format, _ error) {
	media := h.Get("Content-Type")
	if media != protobufType {
		media, _, _ = mime.ParseMediaType(media)
	}
	if f.JSON = media == jsonType; !f.JSON && media != protobufType {
		return f, fmt.Errorf("unsupported Content-Type %.100q: use %s or %s", h.Get("Content-Type"), protobufType, jsonType)
	}
	switch c := Compression(strings.ToLower(h.Get("Content-Encoding"))); c {
	case None, "identity":
	case Gzip, Zstd:
		f.Compression = c
	default:
		return f, fmt.Errorf("unsupported Content-Encoding %.100q: use gzip, zstd or none", c)
	}
	return f, nil
}

// GuessSize returns the likely size of a body once decompressed. What the body
// says of itself is believed only as far as it is likely.
func (c Compression) GuessSize(body []byte) int {
	const usualRatio, highRatio, gzipTrailer = 16, 128, 4
	if c == None {
		return len(body)
	}
	stated := uint64(usualRatio * len(body))
	var header zstd.Header
	if c == Gzip && len(body) >= gzipTrailer {
		stated = uint64(binary.LittleEndian.Uint32(body[len(body)-gzipTrailer:]))
	} else if c == Zstd && header.Decode(body) == nil && header.HasFCS {
		stated = header.FrameContentSize
	}
	return int(min(stated, uint64(highRatio*len(body))))
}

// ErrNoRoom says that a body needs a larger buffer.
var ErrNoRoom = errors.New("the body does not fit in the buffer")

// Decompress returns the start of dst, or [ErrNoRoom] if its length is too short.
func (c Compression) Decompress(dst, body []byte) (out []byte, err error) {
	if c == Gzip {
		out, err = gunzip(dst, body)
	} else {
		out, err = unzstd(dst, body)
	}
	if err != nil && !errors.Is(err, ErrNoRoom) {
		err = fmt.Errorf("the body is not valid %s: %w", c, err)
	}
	return out, err
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func gunzip(dst, body []byte) ([]byte, error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(body)); err != nil {
		return nil, err
	}
	out := bounded(dst[:0:len(dst)])
	_, err := io.Copy(&out, r)
	return out, err
}

// bounded is a writer that never grows.
type bounded []byte

func (b *bounded) Write(p []byte) (int, error) {
	if len(*b)+len(p) > cap(*b) {
		return 0, ErrNoRoom
	}
	*b = append(*b, p...)
	return len(p), nil
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderConcurrency(0))
})

func unzstd(dst, body []byte) ([]byte, error) {
	decoder, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	out, err := decoder.DecodeAll(body, dst[:0:len(dst)])
	// The library has no particular error for running out of room within a block.
	const blockBytes = 128 << 10
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(out) > len(dst) || err != nil && len(out)+blockBytes > len(dst) {
		return nil, ErrNoRoom
	}
	return out, err
}

// JSONFootprint returns the most memory that [FromJSON] can hold for a body.
func JSONFootprint(body []byte) int {
	// An object becomes a struct, the largest being a histogram's point. A number takes 8 bytes in a
	// slice that grows, and 8 more in the result. The stack is for the deepest JSON that is valid.
	const objectBytes, numberBytes, frameBytes, deepest = 256, 32, 1 << 10, 10_000
	objects := bytes.Count(body, []byte("{"))
	return 3*len(body) + objectBytes*objects + numberBytes*bytes.Count(body, []byte(",")) + frameBytes*min(objects, deepest)/4
}

// FromJSON returns an export in protobuf.
func FromJSON(body []byte) ([]byte, error) {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	// The collector's reader has no limit on nesting, ignores what follows the export, and quotes the body in its errors.
	if err := json.Unmarshal(body, &struct{}{}); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("the body is not valid JSON, at byte %d: %w", syntax.Offset, err)
		}
		return nil, errors.New("the body is not an OTLP export in JSON: it is no object")
	}
	metrics, err := new(pmetric.JSONUnmarshaler).UnmarshalMetrics(body)
	if err != nil {
		return nil, fmt.Errorf("the body is not an OTLP export in JSON: %s", withoutQuotes(err.Error()))
	}
	return new(pmetric.ProtoMarshaler).MarshalMetrics(metrics)
}

// withoutQuotes cuts the text of the body from an error, since a rule may remove values that are in it.
func withoutQuotes(message string) string {
	message, _, _ = strings.Cut(message, ", error found in")
	if before, after, found := strings.Cut(message, ` parsing "`); found {
		message = before + after[strings.LastIndex(after, `"`)+1:]
	}
	return strings.ToValidUTF8(message, "?")
}
