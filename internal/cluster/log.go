package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
)

// pageRecords keeps one reply to a few megabytes.
const pageRecords = 64

// readPage returns records of a stream, from an id on. "(" before it leaves that id out.
func (c *Cluster) readPage(key, from string) (page []valkey.XRangeEntry, err error) {
	err = c.call(func(ctx context.Context, v valkey.Client) error {
		page, err = v.Do(ctx, v.B().Xrange().Key(key).Start(from).End("+").Count(pageRecords).Build()).AsXRange()
		return err
	})
	return page, err
}

// readLogLocked takes in the log up to the record last, or a little further.
func (t *Tenant) readLogLocked(last string, began time.Time) error {
	for from, reached := t.cursor, last == t.cursor; !reached; {
		if from == "" {
			from = "-"
		}
		page, err := t.cluster.readPage(t.prefix+"log", from)
		if err != nil {
			return err
		}
		if from == t.cursor {
			// The first page starts with the last record that was read, unless Valkey has lost it.
			if len(page) == 0 || page[0].ID != t.cursor {
				t.outbox.markLost()
				t.cursor, from = "", ""
				continue
			}
			page = page[1:]
		}
		reached = len(page) == 0
		for _, entry := range page {
			t.applyLocked(entry)
			t.cursor, reached = entry.ID, reached || entry.ID == last
		}
		from = "(" + t.cursor
	}
	if t.awaited != "" {
		t.outbox.markLost() // as when a replica that lagged has taken over
	}
	t.joined, t.caughtUpAt, t.awaited = true, began, ""
	return nil
}

func (t *Tenant) applyLocked(entry valkey.XRangeEntry) {
	if entry.ID == t.awaited {
		t.awaited = ""
	}
	for author, text := range entry.FieldValues {
		if record, ok := decodeRecord(text); ok && author != t.cluster.id {
			t.replica.Apply(record)
			t.applied.Add(1)
		}
	}
}

// maxQueuedBytes bounds what all tenants keep for a Valkey that is down. Past it,
// a tenant sends everything anew once Valkey is back.
const maxQueuedBytes = 8 << 20

// outbox holds this guard's records until Valkey has them.
type outbox struct {
	mu      sync.Mutex
	records []string
	// held are records that go to disk only after Valkey has had its chance.
	held    []Record
	holding bool
	// lost is true if Valkey lacks something that the outbox doesn't hold.
	lost bool
}

func (o *outbox) add(c *Cluster, replica Replica, r Record) {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := encodeRecord(r)
	if o.holding {
		o.held = append(o.held, Record{Kind: r.Kind, Data: slices.Clone(r.Data)})
	} else {
		replica.Keep(r)
	}
	if !c.Up() && c.queued.Load() > maxQueuedBytes {
		o.lost = true
		return
	}
	o.records = append(o.records, text)
	c.queued.Add(int64(len(text)))
}

func (o *outbox) isEmpty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.records) == 0
}

func (o *outbox) holdBack() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.holding = true
}

func (o *outbox) release(replica Replica) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.held {
		replica.Keep(r)
	}
	o.held, o.holding = nil, false
}

func sizeOf(records []string) (size int64) {
	for _, record := range records {
		size += int64(len(record))
	}
	return size
}

func (o *outbox) take(c *Cluster) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	records := o.records
	o.records = nil
	c.queued.Add(-sizeOf(records))
	return records
}

// settle puts records back if they may not have arrived. One that arrives twice does no harm.
func (o *outbox) settle(c *Cluster, records []string, err error) {
	if err == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.records = append(records, o.records...)
	c.queued.Add(sizeOf(records))
}

func (o *outbox) markLost() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lost = true
}

func (o *outbox) takeLost() (lost bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	lost, o.lost = o.lost, false
	return lost
}
