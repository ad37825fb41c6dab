package merge

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// maxSplits bounds the splits in a row that get no sample in. Without a bound,
// a storage that refuses everything would get a request for each sample.
const maxSplits = 128

var (
	couriers  = sync.Pool{New: func() any { return new(courier) }}
	delivered = remotewrite.Answer{Status: http.StatusNoContent}
)

// courier delivers one request's worth of items. A storage refuses a whole request for
// one bad sample, so the courier splits it until the good ones are in.
type courier struct {
	storage       upstream.Storage
	from          upstream.Sender
	replicaLabels series.Labels
	items         []*item
	unsure        bool
	// splits is how many more are allowed, and patience what a success sets that to.
	splits, patience int

	// done counts the items that need no more sending, and refused those of them that the storage lacks.
	done, doneBytes, refused int
	refusal                  int

	builder remotewrite.Builder
	labels  series.Labels
}

// begin needs the merger's lock, and send doesn't.
func (c *courier) begin(storage upstream.Storage, l *lane, load []item, unsure bool) {
	c.storage, c.from, c.unsure = storage, l.sender.from, unsure
	c.replicaLabels = l.replicaLabels.unpack(c.replicaLabels[:0])
	c.items, c.done, c.doneBytes, c.refused = c.items[:0], 0, 0, 0
	for i := range load {
		if it := &load[i]; it.column != nil {
			c.items = append(c.items, it)
		}
	}
}

// send returns a success if no item is left, and else the answer that stopped it.
func (c *courier) send(ctx context.Context) remotewrite.Answer {
	defer func() {
		clear(c.items)
		c.from = upstream.Sender{}
	}()
	if c.from.Header.Get("Retry-Attempt") != "" {
		c.from.Header = c.from.Header.Clone()
		c.from.Header.Del("Retry-Attempt")
	}
	// A series that was refused is likely to be again, so those go last and by themselves.
	var suspects []*item
	trusted := slices.DeleteFunc(c.items, func(it *item) bool {
		if it.column.suspect {
			suspects = append(suspects, it)
		}
		return it.column.suspect
	})
	c.splits, c.patience = maxSplits, maxSplits
	if answer := c.try(ctx, trusted, c.unsure); !answer.OK() {
		return answer
	}
	// The order changes with time, so that one which is welcome again doesn't stay behind those that never are.
	if len(suspects) > 0 {
		turn := series.ID(suspects[0].timestamp)
		slices.SortStableFunc(suspects, func(a, b *item) int {
			return cmp.Compare((a.column.output + turn).Mixed(), (b.column.output + turn).Mixed())
		})
	}
	c.splits, c.patience = min(c.splits, maxSplits/8), maxSplits/8
	return c.try(ctx, suspects, c.unsure)
}

func (c *courier) try(ctx context.Context, items []*item, unsure bool) remotewrite.Answer {
	if len(items) == 0 {
		return delivered
	}
	answer := c.storage.Send(ctx, c.build(items), c.from)
	switch {
	case answer.Retryable() || answer.Unauthorized():
		return answer
	case answer.OK():
		c.splits = c.patience
		for _, it := range items {
			it.column.suspect = false
			c.finish(it)
		}
		return delivered
	}
	if unsure {
		// A storage that has these already takes only the newest of each series again.
		if newest := c.keepNewest(items); len(newest) < len(items) {
			return c.try(ctx, newest, false)
		}
	}
	if len(items) > 1 && c.splits > 0 {
		c.splits--
		if answer := c.try(ctx, items[:len(items)/2], false); !answer.OK() {
			return answer
		}
		return c.try(ctx, items[len(items)/2:], false)
	}
	c.refused, c.refusal = c.refused+len(items), answer.Status
	for _, it := range items {
		// Those given up unexamined stay unsuspected, and are examined next time.
		it.column.suspect = it.column.suspect || len(items) == 1
		c.finish(it)
	}
	return delivered
}

func (c *courier) keepNewest(items []*item) []*item {
	newest := make(map[*column]*item, len(items))
	for _, it := range items {
		newest[it.column] = it
	}
	return slices.DeleteFunc(items, func(it *item) bool {
		if newest[it.column] == it {
			return false
		}
		c.finish(it)
		return true
	})
}

func (c *courier) finish(it *item) {
	c.done, c.doneBytes = c.done+1, c.doneBytes+it.size()
	*it = item{}
}

func (c *courier) build(items []*item) *remotewrite.Builder {
	c.builder.Reset()
	for _, it := range items {
		c.labels = it.column.labels.unpack(c.labels[:0])
		for _, l := range c.replicaLabels {
			at := slices.IndexFunc(c.labels, func(other series.Label) bool { return other.Name > l.Name })
			if at < 0 {
				at = len(c.labels)
			}
			c.labels = slices.Insert(c.labels, at, l)
		}
		samples := []series.Sample{{Timestamp: it.timestamp, Value: it.value}}
		var histograms []series.Histogram
		var exemplars []series.Exemplar
		if it.extra != nil && it.extra.histogram != nil {
			samples, histograms = nil, []series.Histogram{{Timestamp: it.timestamp, Value: it.extra.histogram}}
		}
		if it.extra != nil && it.extra.exemplar.labels != "" {
			e := it.extra.exemplar
			exemplars = []series.Exemplar{{Labels: e.labels.unpack(nil), Timestamp: e.timestamp, Value: e.value}}
		}
		c.builder.Add(c.labels, samples, histograms, exemplars)
	}
	return &c.builder
}
