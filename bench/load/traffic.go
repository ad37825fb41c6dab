// Package load turns a fleet into remote-write requests, plays them, and counts
// what arrives. It shares no code with the proxy's own wire package, so that one
// checks the other.
package load

import (
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/series"
)

// Senders is the number of requests in flight, like the shards of one Prometheus.
const Senders = 4

// FreshLabel holds an id that makes a series new at every scrape.
const FreshLabel = "request_id"

// Shape says how a fleet is sent. The zero value is what Prometheus does over 1.0.
type Shape struct {
	V2, Zstd bool
	// OTLP sends the series as sums in gzip, in place of remote write.
	OTLP bool
	// Unsorted puts a target's labels after a series' own, as vmagent does.
	Unsorted bool
	// Shuffled sends the series in another order at every scrape.
	Shuffled bool
	// Batch is the samples in a request, 2,000 if zero.
	Batch int
	// Backlog is the samples that each series has beyond the first.
	Backlog int
	// Tenants is the number of tenants among whom the series are divided.
	Tenants int

	// Absent, if set, leaves series of the fleet out of a scrape.
	Absent func(s fleet.Series, scrape int) bool
	// Fresh, if set, is the number of series that a scrape gains and no other has.
	Fresh func(scrape int) int
	// OnlyFresh leaves out all the rest.
	OnlyFresh bool
	// Lifetime, if set, is the number of scrapes after which a target is replaced by one
	// with another address. The targets take turns.
	Lifetime int
	// Extra, if set, returns more labels for a series.
	Extra func(s fleet.Series) series.Labels
}

// Request is one encoded write.
type Request struct {
	Body    []byte
	Header  http.Header
	Samples int
}

// Source yields what one sender sends of one scrape. A Body is valid until the next.
type Source func(scrape, sender int) iter.Seq[Request]

// Live returns a Source that encodes as it goes. Scrapes are stamped an interval apart.
func Live(f *fleet.Fleet, shape Shape, start time.Time, interval time.Duration) Source {
	if shape.Batch == 0 {
		shape.Batch = 2000
	}
	t := traffic{f, shape, start.UnixMilli(), max(interval.Milliseconds(), int64(1+shape.Backlog))}
	return func(scrape, sender int) iter.Seq[Request] {
		return func(yield func(Request) bool) { t.deal(scrape, sender, yield) }
	}
}

type traffic struct {
	fleet *fleet.Fleet
	Shape
	startMs, intervalMs int64
}

func (t traffic) deal(scrape, sender int, yield func(Request) bool) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	e.v2, e.zstd, e.asOTLP = t.V2, t.Zstd, t.OTLP
	e.reset()
	tenant := 0
	flush := func() bool {
		if e.samples == 0 {
			return true
		}
		r := e.finish()
		if t.Tenants > 0 {
			r.Header.Set("X-Scope-OrgID", "team-"+strconv.Itoa(tenant))
		}
		return yield(r)
	}

	// The first request is short, so that the boundaries move at every scrape.
	room := t.Batch - (scrape*617+sender*131)%t.Batch
	if t.Tenants > 0 {
		room = t.Batch
	}
	samples := make([]sample, 1+t.Backlog)
	for owner, s := range t.series(scrape, sender) {
		if owner != tenant || e.samples >= room {
			if !flush() {
				return
			}
			tenant, room = owner, t.Batch
		}
		step := t.intervalMs / int64(len(samples))
		for k := range samples {
			n := scrape*len(samples) + k
			samples[k] = sample{t.startMs + int64(n)*step + int64(s.Target*7919)%step, s.Value(n)}
		}
		e.add(s.Labels, samples)
	}
	flush()
}

// series yields a sender's share of a scrape, each series with the number of its
// tenant. Series are dealt to the senders in turn; tenants, if there are any.
func (t traffic) series(scrape, sender int) iter.Seq2[int, fleet.Series] {
	steady := t.fleet.Len()
	if t.OnlyFresh {
		steady = 0
	}
	total := steady
	if t.Fresh != nil {
		total += t.Fresh(scrape)
	}
	// A prime has no factor in common with total, so its multiples visit every series once.
	stride := 1
	for k := 0; t.Shuffled && k <= scrape; k++ {
		stride = stride * 2654435761 % total
	}
	return func(yield func(int, fleet.Series) bool) {
		var s fleet.Series
		var id series.Label
		lastGroup := -1
		for position := range total {
			tenant, turn := 0, position
			if t.Tenants > 0 {
				tenant = position * t.Tenants / total
				turn = tenant
			}
			if turn%Senders != sender {
				continue
			}
			i := position * stride % total
			s = t.fleet.Series(s.Labels, i%t.fleet.Len())
			if i >= steady {
				// The parts of a histogram share an id.
				if group := i - i%t.fleet.Len() + s.Group; group != lastGroup {
					lastGroup, id = group, freshID(scrape, group)
				}
				s.Labels = with(s.Labels, id)
			} else if t.Absent != nil && t.Absent(s, scrape) {
				continue
			}
			if t.Lifetime > 0 {
				t.replaceTarget(s.Labels, scrape)
			}
			if t.Extra != nil {
				s.Labels = with(s.Labels, t.Extra(s)...)
			}
			if t.Unsorted {
				targetLabelsLast(s.Labels)
			}
			if !yield(tenant, s) {
				return
			}
		}
	}
}

func (t traffic) replaceTarget(ls series.Labels, scrape int) {
	address := &ls[slices.IndexFunc(ls, func(l series.Label) bool { return l.Name == "instance" })].Value
	turn := series.NewHasher(1).Text(ls.Get("cluster")+*address) % uint64(t.Lifetime)
	*address = strconv.Itoa((scrape+int(turn))/t.Lifetime) + "." + *address
}

func freshID(scrape, group int) series.Label {
	return series.Label{Name: FreshLabel, Value: strconv.FormatUint(series.ID(scrape<<40|group).Mixed(), 16)}
}

func with(ls series.Labels, more ...series.Label) series.Labels {
	for _, l := range more {
		at := len(ls)
		for at > 0 && ls[at-1].Name > l.Name {
			at--
		}
		ls = slices.Insert(ls, at, l)
	}
	return ls
}

func targetLabelsLast(ls series.Labels) {
	for _, name := range [...]string{"instance", "job", "cluster", "prometheus"} {
		at := slices.IndexFunc(ls, func(l series.Label) bool { return l.Name == name })
		l := ls[at]
		copy(ls[at:], ls[at+1:])
		ls[len(ls)-1] = l
	}
}

func isCounter(metric string) bool {
	return strings.HasSuffix(metric, "_total") || strings.HasSuffix(metric, "_bucket") ||
		strings.HasSuffix(metric, "_sum") || strings.HasSuffix(metric, "_count")
}
