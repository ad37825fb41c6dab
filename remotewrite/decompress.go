package remotewrite

import (
	"errors"
	"fmt"
	"sync"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

const decompressedBytes = "bytes once decompressed"

// decodedSize returns an upper bound of a body's decompressed size, from its headers.
func decodedSize(body []byte, encoding Encoding, limit int) (int, error) {
	if encoding == Uncompressed {
		if len(body) > limit {
			return 0, &LimitError{decompressedBytes, len(body), limit}
		}
		return len(body), nil
	}
	if len(body) == 0 {
		return 0, errors.New("the body is empty: even an empty write has one byte")
	}
	if encoding == Zstd {
		return zstdSize(body, limit)
	}
	size, err := snappy.DecodedLen(body)
	// Snappy's densest element makes 64 bytes of 3.
	switch {
	case err == nil && size > limit:
		return 0, &LimitError{decompressedBytes, size, limit}
	case err != nil || size/22 > len(body):
		return 0, errNotSnappy
	}
	return size, nil
}

var errNotSnappy = errors.New("the body is not valid snappy (the block format)")

func notZstd(cause error) error { return fmt.Errorf("the body is not valid zstd: %w", cause) }

func zstdSize(body []byte, limit int) (int, error) {
	var stated, unstated uint64
	for len(body) > 0 {
		var header zstd.Header
		rest, err := header.DecodeAndStrip(body)
		if err != nil {
			return 0, notZstd(err)
		}
		length, most := int(header.SkippableSize), uint64(0)
		if !header.Skippable {
			length, most = zstdBlocks(rest)
		}
		if header.HasCheckSum {
			length += 4
		}
		if length > len(rest) {
			return 0, notZstd(errors.New("it is cut short"))
		}
		body = rest[length:]
		if !header.HasFCS {
			unstated += most
		} else if stated += min(header.FrameContentSize, 1<<62); stated > uint64(limit) {
			return 0, &LimitError{decompressedBytes, int(stated), limit}
		}
	}
	return int(min(stated+unstated, uint64(limit))), nil
}

// zstdBlocks returns the length of a frame's blocks, and the most that they can hold.
func zstdBlocks(frame []byte) (length int, most uint64) {
	const headerBytes, repeated, compressed, maxBlockBytes = 3, 1, 2, 128 << 10
	for length+headerBytes <= len(frame) {
		header := int(frame[length]) | int(frame[length+1])<<8 | int(frame[length+2])<<16
		stored, holds := header>>3, header>>3
		switch header >> 1 & 3 {
		case repeated:
			stored = 1
		case compressed:
			holds = maxBlockBytes
		}
		length, most = length+headerBytes+stored, most+uint64(holds)
		if last := header&1 == 1; last {
			return length, most
		}
	}
	return len(frame) + 1, most
}

// zstdDecoder never writes past the capacity of the buffer that it is given.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderConcurrency(0))
})

// decompress returns the start of dst, whose capacity is at least [decodedSize].
func decompress(dst, body []byte, encoding Encoding, limit int) ([]byte, error) {
	if encoding == Uncompressed {
		return append(dst[:0], body...), nil
	}
	if encoding == Snappy {
		out, err := s2.Decode(dst[:cap(dst)], body)
		if err != nil {
			return nil, errNotSnappy
		}
		return out, nil
	}
	decoder, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	room := min(cap(dst), limit)
	out, err := decoder.DecodeAll(body, dst[:0:room])
	switch {
	case room == limit && (errors.Is(err, zstd.ErrDecoderSizeExceeded) || len(out) > limit):
		return nil, &LimitError{decompressedBytes, limit + 1, limit}
	case err != nil:
		return nil, notZstd(err)
	case len(out) > room:
		return nil, notZstd(zstd.ErrDecoderSizeExceeded)
	}
	// The library doesn't promise to leave the result in dst. Where it does, this copies nothing.
	return dst[:copy(dst[:room], out)], nil
}
