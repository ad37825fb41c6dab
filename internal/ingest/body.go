package ingest

import (
	"errors"
	"io"
	"math/bits"
	"net/http"
	"sync"
)

// Buffers come in powers of two up to a step, and then in steps up to largestPooled.
// Larger ones are rare, and made to measure.
const (
	firstBuffer   = 8 << 10
	bufferStep    = 1 << 20
	largestPooled = 8 * bufferStep
	bufferGrowth  = 4
)

type buffer struct{ bytes []byte }

type bufferPools struct {
	byLogarithm [bits.UintSize]sync.Pool
	bySteps     [largestPooled/bufferStep + 1]sync.Pool
}

func capacityFor(n int) int {
	switch {
	case n > largestPooled:
		return n
	case n > bufferStep:
		return (n + bufferStep - 1) / bufferStep * bufferStep
	default:
		return 1 << bits.Len(uint(max(n, firstBuffer)-1))
	}
}

// nextCapacity counts back from the expected size, so that little is copied in the last and largest step.
func nextCapacity(capacity, expected int) int {
	for expected > capacity*bufferGrowth {
		expected = (expected + bufferGrowth - 1) / bufferGrowth
	}
	return capacityFor(expected)
}

func (p *bufferPools) of(capacity int) *sync.Pool {
	if capacity > bufferStep {
		return &p.bySteps[capacity/bufferStep]
	}
	return &p.byLogarithm[bits.TrailingZeros(uint(capacity))]
}

func (p *bufferPools) get(capacity int) *buffer {
	if capacity <= largestPooled {
		if b, ok := p.of(capacity).Get().(*buffer); ok {
			return b
		}
	}
	return &buffer{bytes: make([]byte, 0, capacity)}
}

func (p *bufferPools) put(b *buffer) {
	if b != nil && cap(b.bytes) <= largestPooled {
		b.bytes = b.bytes[:0]
		p.of(cap(b.bytes)).Put(b)
	}
}

// readBody takes memory as bytes arrive, since a Content-Length is only a promise.
// The buffer goes back to h.buffers afterwards, also with a refusal.
func (h *Handler) readBody(r *http.Request, t *ticket) (*buffer, *refusal) {
	if r.ContentLength > int64(h.maxBody) {
		return nil, h.bodyTooLarge(r.ContentLength, "")
	}
	expected := h.maxBody + 1
	if r.ContentLength >= 0 {
		expected = int(r.ContentLength)
	}

	var body *buffer
	for capacity := firstBuffer; ; capacity = nextCapacity(capacity, expected) {
		if refused := h.gate.take(r.Context(), t, claim{upload: capacity}); refused != nil {
			return body, refused
		}
		larger := h.buffers.get(capacity)
		if body != nil {
			larger.bytes = append(larger.bytes, body.bytes...)
			h.gate.shrink(t, cap(body.bytes))
			h.buffers.put(body)
		}
		body = larger

		err := body.fill(r.Body, min(capacity, expected))
		switch {
		case len(body.bytes) > h.maxBody:
			return body, h.bodyTooLarge(int64(len(body.bytes)), "at least ")
		case len(body.bytes) == expected || errors.Is(err, io.EOF):
			return body, nil
		case err != nil:
			return body, incompleteBody(len(body.bytes))
		}
	}
}

// fill reads until b holds n bytes. Unlike io.ReadFull, it tells the body's end (io.EOF)
// from a connection that broke off (io.ErrUnexpectedEOF).
func (b *buffer) fill(r io.Reader, n int) error {
	for len(b.bytes) < n {
		read, err := r.Read(b.bytes[len(b.bytes):n])
		b.bytes = b.bytes[:len(b.bytes)+read]
		if err != nil {
			return err
		}
	}
	return nil
}
