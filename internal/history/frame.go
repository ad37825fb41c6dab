package history

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/util/record"
)

// A frame is a tenant's counts at one time, as they are stored. Its entries follow these.
type frame struct {
	time time.Time
	// total is the offered series, by which a frame is chosen to stand for a longer time.
	total int
}

type entry struct {
	key
	count
}

// encodeFrame returns all of a frame but its date.
func encodeFrame(total int, entries []entry) []byte {
	var w record.Writer
	w.Number(uint64(total))
	for _, e := range entries {
		w.Byte(byte(e.kind))
		if e.kind == kindTeamMetric {
			w.Word(e.team)
		}
		w.Word(e.name)
		w.Number(uint64(e.offered))
		w.Number(uint64(e.forwarded))
	}
	return w.Data()
}

// peekFrame reads a frame's time and total.
func peekFrame(value []byte) frame {
	t, data := undated(value)
	return frame{time: t, total: int(record.NewReader(data).Number())}
}

func eachEntry(value []byte, do func(entry)) error {
	_, data := undated(value)
	r := record.NewReader(data)
	for r.Number(); r.More(); {
		e := entry{key: key{kind: kind(r.Byte())}}
		if e.kind == kindTeamMetric {
			e.team = r.Word()
		}
		e.name, e.offered, e.forwarded = r.Word(), int(r.Number()), int(r.Number())
		if r.Err() == nil {
			do(e)
		}
	}
	return r.Err()
}

// A tier keeps one frame for each step of time: the one with the most series, so that
// no explosion is averaged away. Every frame is what the guard reported at its time.
type tier struct{ step, keep time.Duration }

// tiersFor returns the tiers, finest first.
func tiersFor(tick, retention time.Duration) []tier {
	tiers := []tier{{step: max(tick, time.Second)}}
	tiers[0].keep = recentPoints * tiers[0].step
	for _, next := range []tier{{5 * time.Minute, 48 * time.Hour}, {time.Hour, retention}} {
		if last := &tiers[len(tiers)-1]; next.step > last.step {
			tiers = append(tiers, next)
		} else {
			last.keep = max(last.keep, next.keep)
		}
	}
	return tiers
}

const framesPrefix = "frames/"

func (t tier) bucket() []byte {
	return binary.BigEndian.AppendUint64([]byte(framesPrefix), uint64(t.step))
}

// stepOf returns the step of a bucket of frames, and 0 for any other bucket.
func stepOf(bucket []byte) time.Duration {
	if len(bucket) != len(framesPrefix)+8 || string(bucket[:len(framesPrefix)]) != framesPrefix {
		return 0
	}
	return time.Duration(binary.BigEndian.Uint64(bucket[len(framesPrefix):]))
}

// timeKey sorts as times do.
func timeKey(t time.Time) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(max(0, t.UnixNano())))
}

// dated puts a time before a value. Every stored value has one, and expires by it.
func dated(t time.Time, data []byte) []byte { return slices.Concat(timeKey(t), data) }

func undated(value []byte) (time.Time, []byte) {
	if len(value) < 8 {
		return time.Time{}, nil
	}
	return time.Unix(0, int64(binary.BigEndian.Uint64(value))).UTC(), value[8:]
}
