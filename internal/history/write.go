package history

import (
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/internal/util/throttle"
	"github.com/cardguard/cardguard/policy"
)

// tenantsAtOnce bounds a transaction, whose cost rises with the square of its new buckets.
const tenantsAtOnce = 100

// nameRenewal is how old the date of a name that is in use may get.
const nameRenewal = 24 * time.Hour

// archive is the file, and what waits to be written to it.
type archive struct {
	opts     Options
	openedAt time.Time
	tiers    []tier
	db       database
	queue    queue
	loads    rulesLog
	log      *throttle.Log

	rules atomic.Pointer[policy.Rules]
	// unerased is true while the file may hold values that the rules remove.
	unerased atomic.Bool
	failing  atomic.Bool
	// damaged is set by a reader, since only the writer may replace the file.
	damaged atomic.Bool

	// writing guards the fields after it.
	writing             sync.Mutex
	expiryDue, retryDue time.Time
	savedRules          string
}

// Write is for every step of the guard. It takes a large tenant less often, to save CPU.
func (s *Store) Write() { s.write(false) }

// Flush writes all that is not on disk yet. A failure shows in [Store.Failing].
func (s *Store) Flush() { s.write(true) }

// Failing reports whether the last write failed.
func (s *Store) Failing() bool { return s.archive.failing.Load() }

func (s *Store) write(all bool) {
	s.archive.writing.Lock()
	defer s.archive.writing.Unlock()
	tenants := s.tenants.all()
	for _, t := range tenants {
		t.abandonIfUnknown()
		s.savePlots(t)
	}
	// A full disk gets a rest between tries.
	if now := s.archive.opts.Now(); s.archive.db.path != "" && (all || !s.Failing() || isDue(s.archive.retryDue, now)) {
		s.archive.retryDue = now.Add(time.Second)
		s.archive.noteOutcome(s.archive.writeFile(tenants, all))
	}
	s.tenants.dropGone(tenants)
}

func (a *archive) writeFile(tenants []*tenant, all bool) error {
	if a.damaged.Swap(false) {
		return errDamaged
	}
	if err := a.eraseFile(); err != nil {
		return err
	}
	// A transaction holds its pages in memory, and must not take the file far over its bound.
	var batch []unwritten
	var bytes int64
	for _, t := range tenants {
		u := t.takeUnwritten(all, max(time.Second, 50*timePerRow*time.Duration(len(tenants))))
		if len(u.frames) == 0 {
			continue
		}
		if batch, bytes = append(batch, u), bytes+u.bytes; bytes > min(a.opts.MaxBytes/32, 1<<20) || len(batch) == tenantsAtOnce {
			if err := a.commit(batch); err != nil {
				return err
			}
			batch, bytes = nil, 0
		}
	}
	return a.commit(batch)
}

func (a *archive) commit(batch []unwritten) error {
	now, rows, rules := a.opts.Now(), a.queue.all(), a.loads.encode()
	expires := isDue(a.expiryDue, now)
	if len(batch)+len(rows) == 0 && !expires && rules == a.savedRules {
		return nil
	}
	err := a.db.update(func(tx *bolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		errs := []error{meta.Put(rulesKey, []byte(rules)), meta.Put(writtenKey, timeKey(now))}
		if meta.Get(rewritesKey) == nil && !a.unerased.Load() {
			errs = append(errs, meta.Put(rewritesKey, []byte(rewritesOf(a.rules.Load()))))
		}
		for _, u := range batch {
			errs = append(errs, u.put(tx, now))
		}
		for at, value := range rows {
			errs = append(errs, putRow(tx, at, value))
		}
		if expires {
			errs = append(errs, a.expire(tx, now))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return err
	}
	a.queue.done(rows)
	a.savedRules = rules
	if expires {
		a.expiryDue = now.Add(min(time.Hour, a.tiers[0].keep/4, a.opts.Retention/10))
	}
	for _, u := range batch {
		u.tenant.mu.Lock()
		u.tenant.unwritten = u.next
		u.tenant.mu.Unlock()
	}
	return a.keepBound()
}

func putRow(tx *bolt.Tx, at place, value []byte) error {
	if value != nil {
		return put(tx, at.scope, []byte(at.bucket), []byte(at.key), value)
	}
	if b := bucketOf(tx, at.scope, []byte(at.bucket)); b != nil {
		return b.Delete([]byte(at.key))
	}
	return nil
}

// unwritten is the frames of a tenant that may belong on disk.
type unwritten struct {
	tenant *tenant
	frames map[place][]byte
	names  map[uint64]name
	bytes  int64
	// next is the first point that it doesn't cover.
	next int
}

// takeUnwritten then leaves the tenant alone for a rest, unless all is asked for.
func (t *tenant) takeUnwritten(all bool, rest time.Duration) unwritten {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, now := t.recent, t.archive.opts.Now()
	u := unwritten{tenant: t, frames: map[place][]byte{}, names: map[uint64]name{}, next: r.lastPoint() + 1}
	if !all && !t.gone && !isDue(t.writeDue, now) {
		return u
	}

	peaks, total := map[place]int{}, r.traces[key{}]
	for point := max(t.unwritten, r.first); point < u.next; point++ {
		for _, tier := range t.archive.tiers {
			step := r.moments[point-r.first].time.Truncate(tier.step)
			at := place{scopeOf(t.name), string(tier.bucket()), string(timeKey(step))}
			if peak, ok := peaks[at]; !ok || total.at(point).offered >= total.at(peak).offered {
				peaks[at] = point
			}
		}
	}
	// The points since the last change have the same counts.
	encoded, changed := map[int][]byte{}, r.lastChange()
	for at, point := range peaks {
		same := min(point, changed)
		if encoded[same] == nil {
			entries := r.largestAt(same)
			for _, e := range entries {
				if n, ok := r.names[e.name]; ok {
					u.names[e.name] = n
				}
			}
			encoded[same] = encodeFrame(total.at(same).offered, entries)
			t.writeDue = now.Add(max(rest, timePerRow*time.Duration(len(r.traces))))
		}
		u.frames[at] = dated(r.moments[point-r.first].time, encoded[same])
		u.bytes += int64(len(u.frames[at]))
	}
	return u
}

func (u unwritten) put(tx *bolt.Tx, now time.Time) error {
	for at, value := range u.frames {
		if old := get(tx, at.scope, []byte(at.bucket), []byte(at.key)); old == nil || peekFrame(value).total > peekFrame(old).total {
			if err := putRow(tx, at, value); err != nil {
				return err
			}
		}
	}
	sc := scopeOf(u.tenant.name)
	for id, n := range u.names {
		if at, _ := undated(get(tx, sc, namesBucket, hashKey(id))); now.Sub(at) > nameRenewal {
			if err := put(tx, sc, namesBucket, hashKey(id), dated(now, n.encode())); err != nil {
				return err
			}
		}
	}
	return nil
}

func hashKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

func (n name) encode() []byte {
	if n.isTeam {
		return []byte("t" + n.text)
	}
	return []byte("m" + n.text)
}

func decodeName(value []byte) (n name, ok bool) {
	if _, data := undated(value); len(data) > 0 {
		return name{string(data[1:]), data[0] == 't'}, true
	}
	return n, false
}

func (a *archive) noteOutcome(err error) {
	if errors.Is(err, errDamaged) {
		a.opts.Logger.Error("The history is damaged, and starts again empty", "file", a.db.path, "err", err)
		err, a.savedRules = a.db.remove(), ""
	}
	if wasFailing := a.failing.Swap(err != nil); err != nil {
		a.log.Warn(time.Now(), "The history can't be written; forwarding goes on", "file", a.db.path, "err", err)
	} else if wasFailing {
		a.opts.Logger.Info("The history is written again")
	}
}

func (a *archive) noteReadError(err error) {
	if err != nil {
		a.damaged.Store(errors.Is(err, errDamaged))
		a.log.Warn(time.Now(), "The history can't be read", "file", a.db.path, "err", err)
	}
}
