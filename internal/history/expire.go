package history

import (
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
)

// expire deletes what is past its time, and the scopes of which nothing is left.
func (a *archive) expire(tx *bolt.Tx, now time.Time) error {
	for _, sc := range scopes(tx) {
		parent := tx.Bucket([]byte(sc))
		for _, name := range buckets(tx, sc) {
			b := parent.Bucket(name)
			if err := deleteBefore(b, now.Add(-a.keepOf(name)), stepOf(name) > 0); err != nil {
				return err
			}
			if first, _ := b.Cursor().First(); first == nil {
				if err := parent.DeleteBucket(name); err != nil {
					return err
				}
			}
		}
		if len(buckets(tx, sc)) == 0 {
			if err := tx.DeleteBucket([]byte(sc)); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepOf keeps the frames of another --window for the whole retention, lest they be the only ones.
func (a *archive) keepOf(bucket []byte) time.Duration {
	if i := slices.IndexFunc(a.tiers, func(t tier) bool { return t.step == stepOf(bucket) }); i >= 0 {
		return min(a.tiers[i].keep, a.opts.Retention)
	}
	if string(bucket) == string(namesBucket) {
		return a.opts.Retention + nameRenewal
	}
	return a.opts.Retention
}

// deleteBefore deletes the values that are dated before a time. If they are in order
// of time, it looks no further than the first that stays.
func deleteBefore(b *bolt.Bucket, horizon time.Time, inOrder bool) error {
	var old [][]byte
	c := b.Cursor()
	for k, v := c.First(); k != nil; k, v = c.Next() {
		if t, _ := undated(v); t.Before(horizon) {
			old = append(old, slices.Clone(k))
		} else if inOrder {
			break
		}
	}
	for _, k := range old {
		if err := b.Delete(k); err != nil {
			return err
		}
	}
	return nil
}

// keepBound leaves room for the pages that a transaction copies. Freed pages are used again, so the file seldom has to shrink.
func (a *archive) keepBound() error {
	for tries := 0; a.db.used > a.opts.MaxBytes/3*2 && tries < 8; tries++ {
		if err := a.db.update(trim); err != nil {
			return err
		}
	}
	if info, err := os.Stat(a.db.path); err != nil || info.Size() <= a.opts.MaxBytes {
		return err
	}
	return a.db.compact()
}

// trim makes room in a file that is too large. Every bucket above the average size loses
// its oldest quarter, so a flood costs the tenant that sends it, and detail goes before weeks do.
func trim(tx *bolt.Tx) error {
	type sized struct {
		bucket *bolt.Bucket
		bytes  int
	}
	var all []sized
	var sum int
	for _, sc := range scopes(tx) {
		for _, name := range buckets(tx, sc) {
			b := bucketOf(tx, sc, name)
			stats := b.Stats()
			all = append(all, sized{b, stats.LeafAlloc + stats.InlineBucketInuse})
			sum += all[len(all)-1].bytes
		}
	}
	for _, b := range all {
		if b.bytes*len(all) < sum {
			continue
		}
		var times []time.Time
		c := b.bucket.Cursor()
		for k, v := c.First(); k != nil; k, v = c.Next() {
			t, _ := undated(v)
			times = append(times, t)
		}
		if len(times) == 0 {
			continue
		}
		slices.SortFunc(times, time.Time.Compare)
		if err := deleteBefore(b.bucket, times[len(times)/4].Add(1), false); err != nil {
			return err
		}
	}
	return nil
}
