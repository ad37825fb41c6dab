package main

import (
	"context"
	"encoding/binary"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cardguard/cardguard/internal/idtable"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/remotewrite"
	"github.com/cardguard/cardguard/series"
)

// The verdicts. From rewritten on they number the edits, or while merging the sources.
const (
	unknown uint32 = iota
	forward
	drop
	rewritten
)

const samplesPerRequest = 2000

type floor struct {
	hasher    series.Hasher
	storage   upstream.Storage
	journal   *os.File
	maxSeries int
	planner   *policy.Planner
	interval  time.Duration

	mu sync.Mutex
	// verdicts is by the id of a series. The other two number edits and outputs from 1.
	verdicts, editNumbers, outputNumbers idtable.Table

	edits   []*series.Edit
	sources []source
	outputs []output
	merged  *remotewrite.Builder

	// Working space.
	ids             []uint64
	found           []uint32
	record          []byte
	offered, edited series.Labels
	plan            policy.Plan
	edit            series.Edit
}

type source struct {
	last         float64
	edit, output uint32
}

type output struct {
	total float64
	// due is the timestamp from which a sample sends the total.
	due int64
}

var builders = sync.Pool{New: func() any { return new(remotewrite.Builder) }}

// Write implements ingest.Writer.
func (f *floor) Write(ctx context.Context, req *remotewrite.Request, from upstream.Sender) remotewrite.Answer {
	answer := remotewrite.Answer{Status: http.StatusNoContent}
	if merged := f.judge(req); merged != nil {
		answer = f.storage.Send(ctx, merged, from)
		merged.Reset()
		builders.Put(merged)
	}
	if answer.OK() && !req.IsEmpty() {
		answer = f.storage.Send(ctx, req, from)
	}
	return answer
}

// judge drops and edits, and returns the merged samples once they fill a request.
func (f *floor) judge(req *remotewrite.Request) (merged *remotewrite.Builder) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ids, f.record = f.ids[:0], f.record[:0]
	for i := range req.Entries {
		f.ids = append(f.ids, uint64(req.Entries[i].ID))
	}
	f.found = slices.Grow(f.found[:0], len(f.ids))[:len(f.ids)]
	f.verdicts.GetAll(f.ids, f.found)
	for i, verdict := range f.found {
		if verdict == unknown {
			verdict = f.admit(req, i)
		}
		switch {
		case verdict == forward:
		case verdict == drop:
			req.Drop(i)
		case f.interval == 0:
			req.Edit(i, f.edits[verdict-rewritten])
		default:
			f.addUp(req, i, &f.sources[verdict-rewritten])
			req.Drop(i)
		}
	}
	if len(f.record) > 0 {
		must(f.journal.Write(f.record))
	}
	if f.merged.Len() >= samplesPerRequest {
		merged, f.merged = f.merged, builders.Get().(*remotewrite.Builder)
	}
	return merged
}

func (f *floor) admit(req *remotewrite.Request, i int) (verdict uint32) {
	if f.verdicts.Len() >= f.maxSeries {
		return drop
	}
	verdict, id := forward, f.ids[i]
	outputID := id
	if f.planner != nil {
		verdict, outputID = f.rewrite(req, i)
	} else if len(f.edits) > 0 {
		verdict, outputID = rewritten, id-req.Terms(i, f.edits[0].Remove)
	}
	if verdict >= rewritten && f.interval > 0 {
		number := numberIn(&f.outputNumbers, outputID)
		if int(number) == len(f.outputs) {
			f.outputs = append(f.outputs, output{})
		}
		f.sources = append(f.sources, source{edit: verdict - rewritten, output: number})
		verdict = rewritten + uint32(len(f.sources)-1)
	}
	f.verdicts.Put(id, verdict)
	f.record = binary.LittleEndian.AppendUint64(f.record, id)
	return verdict
}

func (f *floor) rewrite(req *remotewrite.Request, i int) (verdict uint32, outputID uint64) {
	f.offered = must(req.Labels(f.offered[:0], i))
	if f.planner.Plan(f.offered, &f.plan); f.plan.DroppedBy != nil {
		return drop, 0
	}
	if f.edit.Diff(f.offered, f.plan.Labels); f.edit.IsEmpty() {
		return forward, 0
	}
	number := numberIn(&f.editNumbers, f.hasher.EditID(&f.edit))
	if int(number) == len(f.edits) {
		f.edits = append(f.edits, f.edit.Clone())
	}
	return rewritten + number, uint64(f.hasher.ID(f.plan.Labels))
}

// numberIn numbers ids from 0, as they come.
func numberIn(t *idtable.Table, id uint64) uint32 {
	number := t.Get(id)
	if number == 0 {
		number = uint32(t.Len() + 1)
		t.Put(id, number)
	}
	return number - 1
}

// addUp keeps no labels: the source whose sample is due lends them.
func (f *floor) addUp(req *remotewrite.Request, i int, s *source) {
	sample, _ := req.Last(i)
	o := &f.outputs[s.output]
	if o.total += sample.Value; sample.Value >= s.last {
		o.total -= s.last
	}
	if s.last = sample.Value; sample.Timestamp < o.due {
		return
	}
	step := f.interval.Milliseconds()
	o.due = (sample.Timestamp/step + 1) * step
	f.offered = must(req.Labels(f.offered[:0], i))
	f.edited = f.edits[s.edit].Apply(f.edited[:0], f.offered)
	f.merged.Add(f.edited, []series.Sample{{Timestamp: sample.Timestamp, Value: o.total}}, nil, nil)
}
