package ingest

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cardguard/cardguard/internal/connlimit"
	"github.com/cardguard/cardguard/internal/otlp"
	"github.com/cardguard/cardguard/remotewrite"
)

const (
	// maxWriteBytes bounds each write that an export makes, to what Prometheus would send at once.
	maxWriteBytes = 1 << 20
	// maxExpansion bounds all those writes together, as a multiple of --write.max-request-size.
	maxExpansion = 16
	// translationCost is a translation's working space, for each byte that a write may have.
	translationCost = 2
)

var (
	translated = remotewrite.Format{Version: remotewrite.V1, Encoding: remotewrite.Uncompressed}
	// blank stands for a write that is not made yet, to ask for its footprint.
	blank [maxWriteBytes]byte
)

// export is one OTLP request on its way to the writer.
type export struct {
	*Handler
	arrival
	format otlp.Format
	// plain holds the body once it is decompressed, and held is the memory claimed so far.
	plain *buffer
	held  int
	// writeBytes is the room for one write.
	writeBytes int

	// next is the write that was made last. It is sent only when the one after it is ready,
	// so the usual export, which makes one, frees its buffers before it waits for the storage.
	next     *remotewrite.Request
	rejected otlp.Rejected
	// answer is the writer's first failure, unless a later one ended the export.
	answer remotewrite.Answer
}

func (h *Handler) serveOTLP(w http.ResponseWriter, r *http.Request) {
	format, err := otlp.FormatOf(r.Header)
	e := export{Handler: h, format: format, answer: remotewrite.Answer{Status: http.StatusOK}}
	var refused *refusal
	if err != nil {
		refused = unsupported(err)
	} else {
		refused = h.receive(w, r, e.run)
	}
	if refused != nil {
		h.noteRefusal(w, r, refused)
		format.Refuse(w, refused.status, "cardguard: "+refused.reason)
		return
	}

	status := otlp.StatusFor(e.answer.Status)
	h.count(status)
	if e.rejected.Reason != "" && !e.answer.Retryable() {
		h.rejectedPoints.Add(float64(e.rejected.Points))
		h.log.Warn(time.Now(), "Left out part of an OTLP export", "points", e.rejected.Points, "reason", e.rejected.Reason, "sender", r.RemoteAddr)
	}
	if e.answer.OK() {
		format.Accept(w, e.rejected)
		return
	}
	if e.answer.RetryAfter != "" {
		w.Header().Set("Retry-After", e.answer.RetryAfter)
	}
	format.Refuse(w, status, string(e.answer.Body))
}

func (e *export) run(a arrival) *refusal {
	e.arrival = a
	defer func() {
		e.buffers.put(e.plain)
		if e.next != nil {
			e.next.Release()
		}
	}()
	message, refused := e.unpack()
	if refused != nil {
		return refused
	}
	conn := connlimit.From(e.ctx)
	conn.Hold()
	defer conn.Release()
	if refused := e.translate(message); refused != nil || e.next == nil {
		return refused
	}
	e.buffers.put(e.plain)
	e.plain = nil
	e.trimAsItShrinks(e.arrival, e.next)
	e.send()
	return nil
}

// unpack returns the export in protobuf, having claimed the memory for that and for its translation.
func (e *export) unpack() (message []byte, refused *refusal) {
	message = e.body.bytes
	if e.format.Compression == otlp.None {
		refused = e.reserveFor(0, len(message))
	} else {
		message, refused = e.decompress()
	}
	if refused != nil || !e.format.JSON {
		return message, refused
	}
	if refused := e.reserve(e.arrival, e.held+otlp.JSONFootprint(message)); refused != nil {
		return nil, refused
	}
	message, err := otlp.FromJSON(message)
	if err != nil {
		return nil, malformed(err)
	}
	return message, nil
}

// decompress tries larger buffers in turn, since a body need not say its size.
func (e *export) decompress() ([]byte, *refusal) {
	c := e.format.Compression
	for size := c.GuessSize(e.body.bytes); ; size *= bufferGrowth {
		size = min(capacityFor(size), e.maxDecoded)
		if refused := e.reserveFor(capacityFor(size), size); refused != nil {
			return nil, refused
		}
		e.buffers.put(e.plain)
		e.plain = e.buffers.get(capacityFor(size))
		message, err := c.Decompress(e.plain.bytes[:size], e.body.bytes)
		switch {
		case err == nil:
			return message, nil
		case !errors.Is(err, otlp.ErrNoRoom):
			return nil, malformed(err)
		case size == e.maxDecoded:
			return nil, tooLarge(fmt.Sprintf("the body has more than %d bytes once decompressed: send smaller requests, or raise --write.max-request-size", size))
		}
	}
}

// reserveFor claims a buffer's bytes, and all that it takes to translate a message and write it.
// A small message gets small writes, so that many fit in memory at once.
func (e *export) reserveFor(bufferBytes, messageBytes int) *refusal {
	const least, usualExpansion = 64 << 10, 32
	// The decoder limits a write's series and exemplars in proportion to maxDecoded, beyond a first thousand.
	decodable := min(e.maxDecoded, max(e.maxDecoded/8, 8<<10))
	e.writeBytes = min(least+usualExpansion*messageBytes, maxWriteBytes, decodable)
	footprint, err := e.decoder.Footprint(blank[:e.writeBytes], translated)
	if err != nil {
		return undecodable(err)
	}
	e.held = bufferBytes + capacityFor(e.writeBytes) + translationCost*e.writeBytes + footprint
	return e.reserve(e.arrival, e.held)
}

var errGivenUp = errors.New("the rest of the export would fail too")

func (e *export) translate(message []byte) *refusal {
	out := e.buffers.get(capacityFor(e.writeBytes))
	defer e.buffers.put(out)
	var err error
	e.rejected, err = e.translator.Translate(message, otlp.Sink{Buffer: out.bytes[:0:e.writeBytes], MaxBytes: maxExpansion * e.maxDecoded, Flush: e.take})
	if _, ok := errors.AsType[*otlp.ExpansionError](err); ok {
		return tooLarge(err.Error() + ": send smaller requests, or raise --write.max-request-size")
	}
	if err != nil && !errors.Is(err, errGivenUp) {
		return undecodable(err)
	}
	return nil
}

// take sends the write before, and makes this one the next.
func (e *export) take(w otlp.Write) (err error) {
	if e.next != nil && !e.send() {
		return errGivenUp
	}
	if e.next, err = e.decoder.Decode(w.Body, translated); err != nil {
		return err
	}
	entry := 0
	for _, run := range w.Runs {
		for range run.Series {
			e.next.Declare(entry, run.Type, run.Delta)
			entry++
		}
	}
	return nil
}

// send reports whether to go on. A storage that refuses some samples for good may still take the others.
func (e *export) send() bool {
	answer := e.writer.Write(e.ctx, e.next, e.from)
	e.next.Release()
	e.next = nil
	ends := answer.Retryable() || answer.Unauthorized()
	if ends || e.answer.OK() {
		e.answer = answer
	}
	return !ends
}
