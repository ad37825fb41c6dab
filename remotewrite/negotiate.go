package remotewrite

import (
	"context"
	"net/http"
	"time"
)

const (
	// fallbackPeriod is how long a version that the receiver refused is avoided, before it is tried again.
	fallbackPeriod = 10 * time.Minute
	// trustPeriod is how long after a success a 400 is put down to the samples, with no question asked.
	trustPeriod = 30 * time.Second
)

// support is what a client has learned of one version.
type support struct {
	refused lastTime
	// understood is when a 400 was last known to say nothing about the version.
	understood lastTime
	stored     lastTime
}

// Send writes a payload, with the given headers besides those of the protocol.
// Once it returns, nothing reads the payload any more.
//
// The answer is the receiver's, except for 503 when that can't be reached,
// redirects, or refuses the client's own credentials, and 400 when the payload
// can't be encoded. If the receiver refuses or ignores a version, the payload is
// sent again in the other, as are all for the next ten minutes.
func (c *Client) Send(ctx context.Context, p Payload, header http.Header) Answer {
	return c.SendFor(ctx, "", p, header)
}

// SendFor is Send to a receiver that keeps tenants apart, whose series may have the same labels.
func (c *Client) SendFor(ctx context.Context, tenant string, p Payload, header http.Header) Answer {
	t := target{version: c.versionFor(p), converter: c.converter, tenant: tenant}
	first, refused := c.sendIn(ctx, t, p, header)
	if !refused {
		return first
	}
	v := t.version
	t.version = v.other()
	second, refused := c.sendIn(ctx, t, p, header)
	now := c.options.Now()
	if refused {
		// Then the version is not the cause.
		c.support[v].understood.renew(0, now)
		if first.OK() {
			return second
		}
		return first
	}
	c.support[t.version].refused.forget()
	// A 400 may be for anything, so it takes a proper answer in the other version to tell.
	isUnclear := first.Status == http.StatusBadRequest && second.Retryable()
	if !isUnclear && c.support[v].refused.renew(fallbackPeriod, now) {
		c.options.Logger.Info("The upstream does not take remote write "+v.String()+", so requests are translated to "+t.version.String(),
			"status", first.Status, "next_try_in", fallbackPeriod)
	}
	return second
}

func (c *Client) versionFor(p Payload) Version {
	v, now := p.Native(), c.options.Now()
	// No sender chose a builder's version, so it goes in one that is known to be stored.
	if _, built := p.(*Builder); built && c.support[V2].stored.within(fallbackPeriod, now) && !c.support[V1].stored.within(fallbackPeriod, now) {
		v = V2
	}
	if c.support[v].refused.within(fallbackPeriod, now) {
		return v.other()
	}
	return v
}

// sendIn sends a payload in one version, in several parts if converted histograms
// make it too large for one. It reports whether the receiver doesn't take that.
func (c *Client) sendIn(ctx context.Context, t target, p Payload, header http.Header) (answer Answer, refused bool) {
	var body Body
	var written Counts
	for {
		if ours, ok := p.(interface{ encodeFor(target) Body }); ok {
			body = ours.encodeFor(t)
		} else {
			body = p.Encode(t.version)
		}
		if body.Err != nil {
			return Answer{Status: http.StatusBadRequest, Body: []byte(body.Err.Error())}, false
		}
		part, stated := c.post(ctx, body, header)
		if c.refuses(ctx, body, part, stated, header) {
			return part, true
		}
		if body.Version == V1 {
			part.Written = (Counts{})
			if part.OK() {
				part.Written = body.Counts
			}
		} else if onlyExemplarsFailed(p, body, part) {
			part.Status, part.Body = http.StatusNoContent, nil
		}
		// Samples that are refused in one part don't hold up the others.
		written = written.Plus(part.Written)
		if answer.Status == 0 || answer.OK() || part.Retryable() {
			answer = part
		}
		if t.first = body.next; t.first == 0 || part.Retryable() {
			answer.Written = written
			return answer, false
		}
	}
}

// onlyExemplarsFailed reports whether a 400 is owed to our choice of 2.0. In 1.0 and
// OTLP, whose senders repeat old exemplars, Prometheus drops those without a word.
func onlyExemplarsFailed(p Payload, body Body, a Answer) bool {
	if r, ok := p.(*Request); ok && r.Version == V2 {
		return false
	}
	sent, written := body.Counts, a.Written
	return a.Status == http.StatusBadRequest && written.Exemplars < sent.Exemplars &&
		written.Samples == sent.Samples && written.Histograms == sent.Histograms
}

// refuses reports whether an answer turns down a body for its version.
func (c *Client) refuses(ctx context.Context, body Body, answer Answer, stated bool, header http.Header) bool {
	known, now, empty := &c.support[body.Version], c.options.Now(), body.Counts == Counts{}
	switch {
	case answer.Status == http.StatusUnsupportedMediaType:
		return true
	case answer.OK() && body.Version == V2 && !stated:
		// VictoriaMetrics says 204 and stores nothing. A receiver of 2.0 may leave out counts that are zero.
		return !empty
	case answer.OK():
		known.understood.renew(time.Second, now)
		if !empty {
			known.stored.renew(time.Second, now)
		}
		return false
	case answer.Status != http.StatusBadRequest, body.Version == V2 && stated, known.understood.within(trustPeriod, now):
		return false
	case empty:
		return true
	}
	// The receiver may have kept most of the samples, so an empty write asks in their place.
	probe, _ := c.post(ctx, new(Builder).Encode(body.Version), header)
	if probe.Status == http.StatusBadRequest || probe.Status == http.StatusUnsupportedMediaType {
		return true
	}
	known.understood.renew(0, now)
	return false
}
