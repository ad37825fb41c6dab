package ingest

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cardguard/cardguard/internal/otlp"
	"github.com/cardguard/cardguard/internal/util/connlimit"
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
	// plain holds the body once it is decompressed.
	plain *buffer
	// writeBytes is the room for one write, once memory has been claimed.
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
		e.dropPlain()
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
	e.dropPlain()
	e.trimAsItShrinks(e.arrival, e.next)
	e.send()
	return nil
}

// unpack returns the export in protobuf, having claimed the memory for that and for its translation.
// What that takes may show only as the body is decompressed, and it then starts again with more.
func (e *export) unpack() ([]byte, *refusal) {
	c, jsonBytes := e.format.Compression, 0
	size := min(capacityFor(c.GuessSize(e.body.bytes)), e.maxDecoded)
	for {
		message, refused := e.decompress(size, jsonBytes)
		if refused == noRoom && size < e.maxDecoded {
			size = min(capacityFor(size*bufferGrowth), e.maxDecoded)
			continue
		}
		if refused == noRoom {
			return nil, tooLarge(fmt.Sprintf("the body has more than %d bytes once decompressed: send smaller requests, or raise --write.max-request-size", size))
		}
		if refused != nil || !e.format.JSON {
			return message, refused
		}
		if jsonBytes == 0 && len(message) > 0 {
			jsonBytes = otlp.JSONFootprint(message)
			continue
		}
		message, err := otlp.FromJSON(message)
		if err != nil {
			return nil, malformed(err)
		}
		return message, nil
	}
}

// noRoom never reaches a sender.
var noRoom = new(refusal)

// decompress claims the memory for a message of at most this size, and so many bytes more.
func (e *export) decompress(size, more int) ([]byte, *refusal) {
	if e.writeBytes > 0 {
		// It goes back to being an upload. Requests that held work memory as they waited for more would keep each other out.
		e.dropPlain()
		e.gate.trim(e.ticket, 0)
		if refused := e.gate.take(e.ctx, e.ticket, claim{upload: cap(e.body.bytes)}); refused != nil {
			return nil, refused
		}
	}
	if e.format.Compression == otlp.None {
		return e.body.bytes, e.reserveFor(size, more)
	}
	if refused := e.reserveFor(size, more+capacityFor(size)); refused != nil {
		return nil, refused
	}
	e.plain = e.buffers.get(capacityFor(size))
	message, err := e.format.Compression.Decompress(e.plain.bytes[:size], e.body.bytes)
	if errors.Is(err, otlp.ErrNoRoom) {
		return nil, noRoom
	}
	if err != nil {
		return nil, malformed(err)
	}
	return message, nil
}

func (e *export) dropPlain() {
	e.buffers.put(e.plain)
	e.plain = nil
}

// reserveFor claims all that it takes to translate a message and write it, and so many bytes more.
// A small message gets small writes, so that many fit in memory at once.
func (e *export) reserveFor(messageBytes, more int) *refusal {
	const least, usualExpansion = 64 << 10, 32
	// The decoder limits a write's series and exemplars in proportion to maxDecoded, beyond a first thousand.
	decodable := min(e.maxDecoded, max(e.maxDecoded/8, 8<<10))
	e.writeBytes = min(least+usualExpansion*messageBytes, maxWriteBytes, decodable)
	footprint, err := e.decoder.Footprint(blank[:e.writeBytes], translated)
	if err != nil {
		return undecodable(err)
	}
	return e.reserve(e.arrival, capacityFor(e.writeBytes)+translationCost*e.writeBytes+footprint+more)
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
