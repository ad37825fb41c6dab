package history

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/internal/util/record"
)

// The guards of a cluster report the same figures, so each records a history of its own.
// One that is new, or was down, copies what it missed from another before it starts.

const maxRowBytes = 16 << 20

// Export writes what was stored after a time, for another guard's [Options.Missed].
func (s *Store) Export(to io.Writer, since time.Time) error {
	s.Flush()
	return s.archive.export(to, since)
}

func (a *archive) export(to io.Writer, since time.Time) error {
	if a.unerased.Load() {
		return errors.New("the history holds values that are yet to be erased")
	}
	out := bufio.NewWriter(to)
	var w record.Writer
	emit := func(sc scope, bucket, key, value []byte) error {
		w.Reset()
		w.Text(string(sc))
		w.Bytes(bucket)
		w.Bytes(key)
		w.Bytes(value)
		_, err := out.Write(append(binary.AppendUvarint(nil, uint64(w.Len())), w.Data()...))
		return err
	}
	err := a.db.view(func(tx *bolt.Tx) error {
		for _, key := range [][]byte{versionKey, rewritesKey, rulesKey} {
			if err := emit("", metaBucket, key, tx.Bucket(metaBucket).Get(key)); err != nil {
				return err
			}
		}
		for _, sc := range scopes(tx) {
			for _, bucket := range buckets(tx, sc) {
				// The date of a name or of a full budget is not that of its last use.
				always := bytes.Equal(bucket, namesBucket) || bytes.Equal(bucket, budgetsBucket)
				err := forEach(tx, sc, bucket, func(key, value []byte) error {
					if at, _ := undated(value); !always && !at.After(since) {
						return nil
					}
					return emit(sc, bucket, key, value)
				})
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
	return errors.Join(err, out.Flush())
}

func (a *archive) catchUp() error {
	var since time.Time
	isKnown := false
	err := a.db.view(func(tx *bolt.Tx) error {
		since, _ = undated(tx.Bucket(metaBucket).Get(writtenKey))
		isKnown = true
		return nil
	})
	if err != nil {
		return err
	}
	missed := a.opts.Missed(since)
	if missed == nil {
		return nil
	}
	defer missed.Close()

	in, rows, size, sameRewrites := bufio.NewReader(missed), map[place][]byte{}, 0, false
	var rules []byte
	store := func() error {
		defer clear(rows)
		size = 0
		return errors.Join(a.db.update(func(tx *bolt.Tx) error {
			meta := tx.Bucket(metaBucket)
			errs := []error{meta.Put(rulesKey, rules)}
			if !isKnown {
				errs = append(errs, meta.Put(rewritesKey, []byte(rewritesOf(a.opts.Rules))))
			}
			for at, value := range rows {
				errs = append(errs, putRow(tx, at, value))
			}
			return errors.Join(errs...)
		}), a.keepBound())
	}
	for {
		at, value, err := readRow(in)
		switch {
		case errors.Is(err, io.EOF) && rules == nil:
			return nil
		case errors.Is(err, io.EOF):
			return store()
		case err != nil:
			return err
		case at.scope != "" && !sameRewrites:
			rows[at] = a.erased(at, value)
		case at.scope != "":
			rows[at] = value
		case at.key == string(versionKey) && string(value) != fmt.Sprint(FormatVersion):
			return fmt.Errorf("the other guard's history has format %.10q", value)
		case at.key == string(rewritesKey):
			sameRewrites = string(value) == rewritesOf(a.opts.Rules)
		case at.key == string(rulesKey):
			rules = value
		}
		if size += rowSize(value); size > 1<<20 {
			if err := store(); err != nil {
				return err
			}
		}
	}
}

// readRow returns io.EOF only between rows.
func readRow(in *bufio.Reader) (at place, value []byte, err error) {
	length, err := binary.ReadUvarint(in)
	if err != nil {
		return at, nil, err
	}
	data := make([]byte, min(length, maxRowBytes))
	if _, err := io.ReadFull(in, data); err != nil {
		return at, nil, io.ErrUnexpectedEOF
	}
	r := record.NewReader(data)
	at, value = place{scope(r.Text()), r.Text(), r.Text()}, r.Bytes()
	return at, value, r.Err()
}
