package cluster

import (
	"context"

	"github.com/valkey-io/valkey-go"
)

// Topic names something of which each guard publishes its latest for the others.
type Topic string

func (t *Tenant) topicKey(topic Topic, member string) string {
	return t.prefix + string(topic) + ":" + member
}

// Publish replaces what this guard has published on a topic.
func (t *Tenant) Publish(topic Topic, data []byte) error {
	c := t.cluster
	return c.call(func(ctx context.Context, v valkey.Client) error {
		set := v.B().Set().Key(t.topicKey(topic, c.id)).Value(valkey.BinaryString(data)).Px(c.opts.Window/2 + c.leaseTime())
		return v.Do(ctx, set.Build()).Error()
	})
}

// Fetch returns what another guard has published on a topic, or nil.
func (t *Tenant) Fetch(topic Topic, member string) (data []byte, err error) {
	err = t.cluster.call(func(ctx context.Context, v valkey.Client) error {
		if data, err = v.Do(ctx, v.B().Get().Key(t.topicKey(topic, member)).Build()).AsBytes(); valkey.IsValkeyNil(err) {
			return nil
		}
		return err
	})
	return data, err
}
