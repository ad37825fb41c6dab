package cluster

import (
	"context"

	"github.com/valkey-io/valkey-go"
)

// AppendHandover adds a record to those that are left for the tenant's next owner.
func (t *Tenant) AppendHandover(r Record) error {
	_, err := t.appendHandover(r)
	return err
}

func (t *Tenant) appendHandover(r Record) (id string, err error) {
	c, key := t.cluster, t.prefix+"handover"
	err = c.call(func(ctx context.Context, v valkey.Client) error {
		// A transaction, so that the key never exists without an expiry.
		replies := v.DoMulti(ctx,
			v.B().Multi().Build(),
			v.B().Xadd().Key(key).Id("*").FieldValue().FieldValue(c.id, encodeRecord(r)).Build(),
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

// ReplaceHandover replaces what is left for the next owner with the records of save,
// and with those that are appended meanwhile.
func (t *Tenant) ReplaceHandover(save func(emit func(Record))) error {
	// A record of kind 0, which ReadHandover passes over, marks the start. Valkey keeps the bytes of
	// trimmed entries that share a node with a live one, so the mark is too large to join their node.
	const streamNodeBytes = 4096
	start, err := t.appendHandover(Record{Data: make([]byte, streamNodeBytes)})
	save(func(r Record) {
		if err == nil {
			err = t.AppendHandover(r)
		}
	})
	if err != nil {
		return err
	}
	return t.cluster.call(func(ctx context.Context, v valkey.Client) error {
		return v.Do(ctx, v.B().Xtrim().Key(t.prefix+"handover").Minid().Threshold(start).Build()).Error()
	})
}

// ReadHandover passes what earlier owners have left to load.
func (t *Tenant) ReadHandover(load func(Record)) error {
	for from := "-"; ; {
		page, err := t.cluster.readPage(t.prefix+"handover", from)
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
