package cluster

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/cardguard/cardguard/internal/state"
)

var (
	//go:embed sync.lua
	syncSource string
	syncScript = valkey.NewLuaScript(syncSource)
)

// Record is a stored record. Its tenant is that of the key it is under.
type Record = state.Record

func encodeRecord(r Record) string { return string([]byte{byte(r.Kind)}) + string(r.Data) }

func decodeRecord(text string) (Record, bool) {
	if text == "" {
		return Record{}, false
	}
	return Record{Kind: state.Kind(text[0]), Data: []byte(text[1:])}, true
}

// Replica is one guard's copy of a tenant. Its methods are called one at a time.
type Replica interface {
	// Clock returns the tenant's clock and its slice, and MoveClock moves it forward.
	Clock() (ticks float64, slice uint64)
	MoveClock(ticks float64)
	// Apply takes in another guard's record.
	Apply(Record)
	// Keep stores one of this guard's records on its own disk.
	Keep(Record)
	// Save emits records that hold everything, for a Valkey that has lost some.
	Save(emit func(Record))
}

// Tenant keeps a Replica in step with those of the other guards. It is safe for concurrent use.
type Tenant struct {
	cluster *Cluster
	replica Replica
	prefix  string

	// turn lets one call at a time talk to Valkey, and guards the fields below it.
	turn sync.Mutex
	// cursor is the id of the last record of the log that the replica has.
	cursor string
	// awaited is the id of this guard's last record, if that lies after the cursor.
	awaited string
	// caughtUpAt is when the last complete reading of the log began, and turnAt the last turn.
	caughtUpAt, turnAt time.Time
	joined             bool

	// applied counts the records of other guards that the replica has taken in.
	applied atomic.Uint64
	outbox  outbox
	lease   lease
	waiting admissions
}

// Tenant returns the link for one tenant. It talks to nobody yet.
func (c *Cluster) Tenant(name string, replica Replica) *Tenant {
	// The tag keeps a tenant's keys in one slot, and apart from those made with another seed.
	tag := sha256.Sum256(append(binary.LittleEndian.AppendUint64(nil, c.currentSeed().Value), name...))
	t := &Tenant{cluster: c, replica: replica, prefix: fmt.Sprintf("cardguard:{%x}:", tag[:8])}
	// Valkey may come back without what this guard has from its disk.
	t.outbox.lost = !c.Up()
	return t
}

// Applied returns a number that changes whenever the replica takes in a record.
func (t *Tenant) Applied() uint64 { return t.applied.Load() }

// What a turn asks of the lock, the lease and the clock: see sync.lua.
type turn struct{ lock, lease, stall string }

type turnReply struct {
	last               string
	hasLock, isStalled bool
}

// takeTurnLocked sends what is in the outbox, and does what ask says.
func (t *Tenant) takeTurnLocked(ask turn) (reply turnReply, err error) {
	c := t.cluster
	records := t.outbox.take(c)
	defer func() { t.outbox.settle(c, records, err) }()
	// A backlog goes in steps, so that no call takes long.
	for sent := 0; ; {
		step := nextStep(records[sent:])
		if sent += len(step); sent == len(records) {
			return t.callLocked(ask, step)
		}
		if _, err = t.callLocked(turn{}, step); err != nil {
			return reply, err
		}
	}
}

func nextStep(records []string) []string {
	const stepBytes, stepRecords = 2 << 20, 1000
	size := 0
	for i, record := range records {
		if size += len(record); i > 0 && (size > stepBytes || i == stepRecords) {
			return records[:i]
		}
	}
	return records
}

func (t *Tenant) callLocked(ask turn, records []string) (turnReply, error) {
	c, began := t.cluster, time.Now()
	t.turnAt = began
	if ask.lease == "" {
		ask.lease = t.lease.wish(c)
	}
	clock, slice := t.replica.Clock()
	args := append([]string{
		c.id, ask.lock, ask.lease, ask.stall, strconv.FormatFloat(clock, 'f', -1, 64), strconv.FormatUint(slice, 10),
		millis(lockTime), millis(c.leaseTime()), millis(c.keyTime()),
	}, records...)
	var raw []string
	err := c.call(func(ctx context.Context, v valkey.Client) (err error) {
		if raw, err = syncScript.Exec(ctx, v, []string{t.prefix + "state", t.prefix + "log"}, args).AsStrSlice(); err != nil {
			return err
		}
		if len(raw) != 7 {
			return errors.New("the reply to a turn has the wrong length")
		}
		clock, err = strconv.ParseFloat(raw[0], 64)
		return err
	})
	if err != nil {
		return turnReply{}, err
	}
	before, last, lockHolder, leaseHolder, term, stalledBy := raw[1], raw[2], raw[3], raw[4], raw[5], raw[6]
	switch {
	case !t.joined && before == "":
		t.outbox.markLost() // what this guard has from its disk is news to Valkey
	case t.joined && before == t.cursor && t.awaited == "":
		t.cursor = last // nothing but its own records
	case len(records) > 0:
		t.awaited = last
	}
	t.lease.update(c, leaseHolder, term, began)
	t.replica.MoveClock(clock)
	return turnReply{last: last, hasLock: lockHolder == c.id, isStalled: stalledBy != "" && stalledBy != c.id}, nil
}

// Step sends this guard's records, takes in the others', and keeps the lease. Call
// it at least every second. stalled says that this guard holds the tenant's clock,
// and the result whether another does.
func (t *Tenant) Step(stalled bool) (stalledElsewhere bool, err error) {
	t.turn.Lock()
	defer t.turn.Unlock()
	ask := turn{stall: "no"}
	if stalled {
		ask.stall = "yes"
	}
	reply, err := t.syncLocked(ask)
	if err == nil && t.outbox.takeLost() {
		err = t.rebuildLocked()
	}
	return reply.isStalled, err
}

func (t *Tenant) syncLocked(ask turn) (turnReply, error) {
	began := time.Now()
	reply, err := t.takeTurnLocked(ask)
	if err == nil {
		err = t.readLogLocked(reply.last, began)
	}
	return reply, err
}

// rebuildLocked sends all that the replica knows.
func (t *Tenant) rebuildLocked() (err error) {
	t.replica.Save(func(r Record) {
		if err == nil {
			_, err = t.callLocked(turn{}, []string{encodeRecord(r)})
		}
	})
	if err != nil {
		t.outbox.markLost()
	}
	return err
}

// Push sends this guard's records now, rather than at the next step.
func (t *Tenant) Push() {
	if !t.cluster.Up() {
		return
	}
	t.turn.Lock()
	defer t.turn.Unlock()
	if !t.outbox.isEmpty() {
		// On a failure they stay in the outbox.
		_, _ = t.takeTurnLocked(turn{})
	}
}

// CatchUp takes in the records that the other guards sent before it was called. It
// costs one command if there are none, and requests that wait together share that.
// If Valkey is down, the replica goes on with what it has.
func (t *Tenant) CatchUp() {
	if !t.cluster.Up() {
		return
	}
	called := time.Now()
	t.turn.Lock()
	defer t.turn.Unlock()
	if t.caughtUpAt.After(called) {
		return
	}
	if !t.joined {
		_, _ = t.syncLocked(turn{})
		return
	}
	began, last := time.Now(), ""
	if t.cluster.call(func(ctx context.Context, v valkey.Client) (err error) {
		if last, err = v.Do(ctx, v.B().Hget().Key(t.prefix+"state").Field("last").Build()).ToString(); valkey.IsValkeyNil(err) {
			return nil
		}
		return err
	}) == nil {
		_ = t.readLogLocked(last, began)
	}
}

// Append adds one of this guard's records to the log, with the next turn.
func (t *Tenant) Append(r Record) { t.outbox.add(t.cluster, t.replica, r) }

// Close sends the last records, and gives up the lease.
func (t *Tenant) Close() {
	t.turn.Lock()
	defer t.turn.Unlock()
	t.lease.resign()
	_, _ = t.takeTurnLocked(turn{lease: "return", stall: "no"})
	t.outbox.take(t.cluster)
}

// Forget is Close for a tenant that has nothing left. It lets the lease run out,
// since a new link of this guard may hold it by now.
func (t *Tenant) Forget() {
	t.lease.resign()
	t.outbox.take(t.cluster)
}
