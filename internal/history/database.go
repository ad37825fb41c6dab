package history

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// FileName is the database's name in the state folder.
const FileName = "history.db"

// FormatVersion must rise with any change to what is stored, and the older ones must still open.
const FormatVersion = 1

// The file has a bucket "meta", and one for each scope: a tenant, or the guard as a whole.
// A scope has a bucket for each tier of frames, and these.
var (
	metaBucket     = []byte("meta")
	eventsBucket   = []byte("events")   // time → storedEvent
	findingsBucket = []byte("findings") // id → storedFinding
	namesBucket    = []byte("names")    // hash → name
	budgetsBucket  = []byte("budgets")  // hash → nothing, for the budgets that are full

	versionKey  = []byte("version")
	writtenKey  = []byte("written")  // the time of the last write
	rulesKey    = []byte("rules")    // the outline of the rules that were loaded last
	rewritesKey = []byte("rewrites") // the digest of the rewrites under which values were kept
)

// A scope names a top-level bucket.
type scope string

const wholeGuard scope = "guard"

func scopeOf(tenant string) scope { return scope("tenant/" + tenant) }

func (s scope) tenant() string { return strings.TrimPrefix(string(s), "tenant/") }

var (
	errDamaged = errors.New("the file is damaged")
	errNewer   = errors.New("a newer cardguard wrote it; upgrade, or move the file away to start an empty history")
)

// database is the file. It is open only during a transaction: mapped pages count as
// resident memory, and a failure leaves nothing behind for the next try to trip over.
type database struct {
	// path is "" for a guard that keeps nothing.
	path string
	mu   sync.RWMutex
	// used is the bytes that the last write left in use.
	used int64
}

// view does nothing if there is no file yet.
func (d *database) view(do func(*bolt.Tx) error) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if info, err := os.Stat(d.path); d.path == "" || errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	return use(d.path, true, func(db *bolt.DB) error {
		return db.View(func(tx *bolt.Tx) error {
			if tx.Bucket(metaBucket) == nil {
				return nil
			}
			if err := checkVersion(tx); err != nil {
				return err
			}
			return do(tx)
		})
	})
}

// update returns once the change is on disk.
func (d *database) update(do func(*bolt.Tx) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return use(d.path, false, func(db *bolt.DB) error {
		err := db.Update(func(tx *bolt.Tx) error {
			if tx.Bucket(metaBucket) == nil {
				meta, err := tx.CreateBucket(metaBucket)
				if err == nil {
					err = meta.Put(versionKey, []byte(strconv.Itoa(FormatVersion)))
				}
				if err != nil {
					return err
				}
			}
			if err := checkVersion(tx); err != nil {
				return err
			}
			return do(tx)
		})
		if err != nil {
			return err
		}
		return db.View(func(tx *bolt.Tx) error {
			d.used = tx.Size() - int64(db.Stats().FreeAlloc)
			return nil
		})
	})
}

// compact copies what is in use to a new file, so that what was deleted leaves the disk.
func (d *database) compact() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	temp := d.path + ".tmp"
	_ = os.Remove(temp) // a crash may have left one
	defer os.Remove(temp)
	err := use(d.path, true, func(from *bolt.DB) error {
		return use(temp, false, func(to *bolt.DB) error { return bolt.Compact(to, from, 1<<20) })
	})
	if err != nil {
		return err
	}
	return os.Rename(temp, d.path)
}

func (d *database) remove() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return os.Remove(d.path)
}

func checkVersion(tx *bolt.Tx) error {
	switch version, err := strconv.Atoi(string(tx.Bucket(metaBucket).Get(versionKey))); {
	case err != nil:
		return fmt.Errorf("%w: it names no format", errDamaged)
	case version > FormatVersion:
		return fmt.Errorf("its format is %d: %w", version, errNewer)
	}
	return nil
}

func use(path string, readOnly bool, do func(*bolt.DB) error) (err error) {
	// bbolt panics, or reads outside its map, where pages are damaged.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: readOnly, Timeout: time.Second})
	if err != nil {
		if isSystemError(err) || errors.Is(err, bolterrors.ErrTimeout) {
			return err
		}
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	db.AllocSize = 256 << 10
	return do(db)
}

func isSystemError(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno)
}

// bucketOf returns nil if there is no such bucket.
func bucketOf(tx *bolt.Tx, s scope, name []byte) *bolt.Bucket {
	if parent := tx.Bucket([]byte(s)); parent != nil {
		return parent.Bucket(name)
	}
	return nil
}

func get(tx *bolt.Tx, s scope, bucket, key []byte) []byte {
	if b := bucketOf(tx, s, bucket); b != nil {
		return b.Get(key)
	}
	return nil
}

func put(tx *bolt.Tx, s scope, bucket, key, value []byte) error {
	parent, err := tx.CreateBucketIfNotExists([]byte(s))
	if err != nil {
		return err
	}
	b, err := parent.CreateBucketIfNotExists(bucket)
	if err != nil {
		return err
	}
	if stepOf(bucket) > 0 {
		b.FillPercent = 1 // frames come in order
	}
	return b.Put(key, value)
}

func forEach(tx *bolt.Tx, s scope, bucket []byte, do func(key, value []byte) error) error {
	if b := bucketOf(tx, s, bucket); b != nil {
		return b.ForEach(do)
	}
	return nil
}

// scopes lists the scopes that have anything stored.
func scopes(tx *bolt.Tx) (all []scope) {
	_ = tx.ForEach(func(name []byte, _ *bolt.Bucket) error { // fails only if this does
		if string(name) != string(metaBucket) {
			all = append(all, scope(name))
		}
		return nil
	})
	return all
}

// buckets lists the names of a scope's buckets.
func buckets(tx *bolt.Tx, s scope) (names [][]byte) {
	if parent := tx.Bucket([]byte(s)); parent != nil {
		_ = parent.ForEachBucket(func(name []byte) error { // fails only if this does
			names = append(names, slices.Clone(name))
			return nil
		})
	}
	return names
}
