package history

import (
	"cmp"
	"slices"
	"sort"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/cardguard/cardguard/internal/report"
)

// maxPoints is about as many as a plot can show.
const maxPoints = 200

var _ report.Past = (*Store)(nil)

// A span is the part of a tenant's history that one question needs.
type span struct {
	timeline
	names map[uint64]name
}

// A candidate is a point that a span may get: a frame on disk, or else a recent point.
type candidate struct {
	moment
	total int
	frame []byte
	point int
}

// span gathers the counts that are wanted, from disk up to the first recent point.
func (s *Store) span(tenantName string, start, end time.Time, wanted func(key) bool) *span {
	now, held := s.archive.opts.Now(), &span{names: map[uint64]name{}}
	s.tenants.visit(tenantName, func(t *tenant) { held = t.copyRecent(wanted) })
	if start.IsZero() {
		start = cmp.Or(end, now).Add(-3 * s.archive.opts.Window)
		if end.IsZero() && len(held.moments) > 0 && (held.moments[0].time.Before(start) || len(held.moments) == recentPoints) {
			start = held.moments[0].time
		}
	}
	if horizon := now.Add(-s.archive.opts.Retention); start.Before(horizon) {
		start = horizon
	}
	within := func(t time.Time) bool { return !t.Before(start) && (end.IsZero() || !t.After(end)) }

	var recent []candidate
	for i, m := range held.moments {
		if point := held.first + i; within(m.time) {
			recent = append(recent, candidate{moment: m, total: held.traces[key{}].at(point).offered, point: point})
		}
	}
	var out *span
	if len(held.moments) == 0 || start.Before(held.moments[0].time) {
		s.archive.noteReadError(s.archive.db.view(func(tx *bolt.Tx) (err error) {
			stored := storedFrames(tx, scopeOf(tenantName), func(t time.Time) bool {
				return within(t) && (len(held.moments) == 0 || t.Before(held.moments[0].time))
			})
			if out, err = newSpan(thinned(append(stored, recent...)), held, wanted); err == nil {
				s.archive.lookUpNames(tx, tenantName, out)
			}
			return err
		}))
	}
	if out == nil {
		out, _ = newSpan(recent, held, wanted) // only frames can be damaged
	}
	return out
}

// copyRecent shares the traces, which are only ever appended to.
func (t *tenant) copyRecent(wanted func(key) bool) *span {
	r := t.recent
	c := &span{timeline{r.moments, r.first, map[key]trace{}}, map[uint64]name{}}
	for k, trace := range r.traces {
		if k == (key{}) || wanted(k) {
			c.traces[k] = trace
			if n, ok := r.names[k.name]; ok {
				c.names[k.name] = n
			}
		}
	}
	return c
}

// storedFrames returns the frames of all tiers, in order of time.
func storedFrames(tx *bolt.Tx, sc scope, within func(time.Time) bool) (all []candidate) {
	for _, bucket := range buckets(tx, sc) {
		if step := stepOf(bucket); step > 0 {
			_ = forEach(tx, sc, bucket, func(_, value []byte) error { // fails only if this does
				if f := peekFrame(value); within(f.time) {
					all = append(all, candidate{moment: moment{f.time, step}, total: f.total, frame: value})
				}
				return nil
			})
		}
	}
	slices.SortFunc(all, func(a, b candidate) int { return cmp.Or(a.time.Compare(b.time), cmp.Compare(a.step, b.step)) })
	return slices.CompactFunc(all, func(a, b candidate) bool { return a.time.Equal(b.time) })
}

// thinned keeps the first and the last point, and the highest of each stretch between them.
func thinned(all []candidate) []candidate {
	if len(all) <= maxPoints {
		return all
	}
	first, last := all[0], all[len(all)-1]
	stretch := max(1, last.time.Sub(first.time)/(maxPoints-3))
	kept := []candidate{first}
	for _, c := range all[1 : len(all)-1] {
		c.step = max(c.step, stretch)
		if before := &kept[len(kept)-1]; len(kept) == 1 || c.time.Sub(first.time)/stretch != before.time.Sub(first.time)/stretch {
			kept = append(kept, c)
		} else if c.total > before.total {
			*before = c
		}
	}
	return append(kept, last)
}

// newSpan takes the frames first, then the recent points.
func newSpan(points []candidate, held *span, wanted func(key) bool) (*span, error) {
	type builder struct {
		trace trace
		next  int
	}
	builders := make(map[key]*builder, len(held.traces))
	builderOf := func(k key) *builder {
		b := builders[k]
		if b == nil {
			b = &builder{}
			builders[k] = b
		}
		return b
	}
	out, frames := &span{timeline{traces: map[key]trace{}}, held.names}, 0
	for i, p := range points {
		if out.moments = append(out.moments, p.moment); p.frame == nil {
			continue
		}
		frames++
		err := eachEntry(p.frame, func(e entry) {
			if !wanted(e.key) {
				return
			}
			b := builderOf(e.key)
			if b.next < i { // it was missing from the frames between
				b.trace = b.trace.with(b.next, count{})
			}
			b.trace, b.next = b.trace.with(i, e.count), i+1
		})
		if err != nil {
			return nil, errDamaged
		}
	}
	for k, b := range builders {
		if _, goesOn := held.traces[k]; b.next < frames || !goesOn && b.next < len(points) {
			b.trace = b.trace.with(b.next, count{})
		}
		out.traces[k] = b.trace
	}
	for k, from := range held.traces {
		t := out.traces[k]
		// Only the first recent point, and the first after each change, can differ from the one before.
		for i := frames; i < len(points); {
			t = t.with(i, from.at(points[i].point))
			later := sort.Search(len(from), func(j int) bool { return from[j].point > points[i].point })
			if later == len(from) {
				break
			}
			i += sort.Search(len(points)-i, func(j int) bool { return points[i+j].point >= from[later].point })
		}
		out.traces[k] = t
	}
	return out, nil
}

func (a *archive) lookUpNames(tx *bolt.Tx, tenant string, out *span) {
	e, unerased := a.eraserFor(tenant), a.unerased.Load()
	names := bucketOf(tx, scopeOf(tenant), namesBucket)
	for k := range out.traces {
		if _, known := out.names[k.name]; !known && names != nil {
			if n, ok := decodeName(names.Get(hashKey(k.name))); ok && (!unerased || !e.removesName(n)) {
				out.names[k.name] = n
			}
		}
	}
}
