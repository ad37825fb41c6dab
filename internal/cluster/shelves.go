package cluster

import (
	"context"

	"github.com/valkey-io/valkey-go"
)

// Shelf names something of which each guard publishes its latest for the others.
type Shelf string

func (t *Tenant) shelfKey(shelf Shelf, member string) string {
	return t.prefix + string(shelf) + ":" + member
}

// Publish replaces what this guard has on a shelf.
func (t *Tenant) Publish(shelf Shelf, data []byte) error {
	c := t.cluster
	return c.call(func(ctx context.Context, v valkey.Client) error {
		set := v.B().Set().Key(t.shelfKey(shelf, c.id)).Value(valkey.BinaryString(data)).Px(c.opts.Window/2 + c.leaseTime())
		return v.Do(ctx, set.Build()).Error()
	})
}

// Fetch returns what another guard has on a shelf, or nil.
func (t *Tenant) Fetch(shelf Shelf, member string) (data []byte, err error) {
	err = t.cluster.call(func(ctx context.Context, v valkey.Client) error {
		if data, err = v.Do(ctx, v.B().Get().Key(t.shelfKey(shelf, member)).Build()).AsBytes(); valkey.IsValkeyNil(err) {
			return nil
		}
		return err
	})
	return data, err
}

// Peers returns the ids of the other guards.
func (c *Cluster) Peers() (ids []string) {
	for _, m := range c.peers() {
		ids = append(ids, m.ID)
	}
	return ids
}

// Bequeath adds a record to what the tenant's next owner will inherit.
func (t *Tenant) Bequeath(r Record) error {
	_, err := t.bequeath(r)
	return err
}

func (t *Tenant) bequeath(r Record) (id string, err error) {
	c, key := t.cluster, t.prefix+"estate"
	err = c.call(func(ctx context.Context, v valkey.Client) error {
		// A transaction, so that the key never exists without an expiry.
		replies := v.DoMulti(ctx,
			v.B().Multi().Build(),
			v.B().Xadd().Key(key).Id("*").FieldValue().FieldValue(c.id, r.encode()).Build(),
			v.B().Pexpire().Key(key).Milliseconds(c.keyTime().Milliseconds()).Build(),
			v.B().Exec().Build(),
		)
		results, err := replies[len(replies)-1].ToArray()
		if err != nil {
			return err
		}
		id, err = results[0].ToString()
		return err
	})
	return id, err
}

// BequeathAll replaces what the next owner will inherit with the records of save,
// and with those that are bequeathed meanwhile.
func (t *Tenant) BequeathAll(save func(emit func(Record))) error {
	// An empty record marks the start. It is of kind 0, which Inherit passes over.
	start, err := t.bequeath(Record{})
	save(func(r Record) {
		if err == nil {
			err = t.Bequeath(r)
		}
	})
	if err != nil {
		return err
	}
	return t.cluster.call(func(ctx context.Context, v valkey.Client) error {
		return v.Do(ctx, v.B().Xtrim().Key(t.prefix+"estate").Minid().Threshold(start).Build()).Error()
	})
}

// Inherit passes what earlier owners have bequeathed to load.
func (t *Tenant) Inherit(load func(Record)) error {
	for from := "-"; ; {
		page, err := t.cluster.readPage(t.prefix+"estate", from)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, entry := range page {
			for _, text := range entry.FieldValues {
				if record, ok := decodeRecord(text); ok && record.Kind != 0 {
					load(record)
				}
			}
			from = "(" + entry.ID
		}
	}
}
