package clustered

import (
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/cardguard/cardguard/internal/cluster"
	"github.com/cardguard/cardguard/internal/stage"
	"github.com/cardguard/cardguard/internal/state"
	"github.com/cardguard/cardguard/internal/util/record"
)

const (
	summaryTopic  cluster.Topic = "summary"
	sketchesTopic cluster.Topic = "sketches"
)

// exchange publishes what this guard has counted of a tenant, and gathers what the
// others have, so that any of them can give the whole report.
type exchange struct {
	*tenant
	owner  *ownership
	latest atomic.Pointer[gathered]
	// published is the version of this guard's sketches, merged that of each other guard's.
	published int64
	merged    map[string]int64
}

// gathered is what the other guards said in one exchange.
type gathered struct {
	summaries []stage.Summary
	// merging is nil unless one of them is the owner.
	merging *stage.MergingStatus
}

// message is small, and published at every tick.
type message struct {
	stage.Summary
	// Sketches changes when the guard publishes its sketches.
	Sketches int64 `json:"sketches"`
	// The owner adds these.
	Merging *stage.MergingStatus `json:"merging,omitempty"`
	Records []byte               `json:"records,omitempty"`
}

func (e *exchange) heard() gathered {
	if g := e.latest.Load(); g != nil {
		return *g
	}
	return gathered{}
}

func (e *exchange) run(others []string, withSketches bool) {
	if len(others) == 0 || e.publish(withSketches) != nil || e.gather(others, withSketches) != nil {
		e.latest.Store(nil)
	}
}

func (e *exchange) publish(withSketches bool) error {
	if withSketches {
		if err := e.link.Publish(sketchesTopic, e.pack(state.EachPublishes)); err != nil {
			return err
		}
		e.published = time.Now().UnixNano()
	}
	m := message{Summary: e.Records.Summary(), Sketches: e.published}
	if e.owner.isOwner() {
		m.Merging, m.Records = new(e.Merging.Status()), e.pack(state.OwnerPublishes)
	}
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return e.link.Publish(summaryTopic, data)
}

func (e *exchange) gather(others []string, withSketches bool) error {
	var all gathered
	merged := make(map[string]int64, len(others))
	for _, id := range others {
		data, err := e.link.Fetch(summaryTopic, id)
		if err != nil {
			return err
		}
		var m message
		if json.Unmarshal(data, &m) != nil {
			continue // it has not met the tenant yet
		}
		if merged[id] = e.merged[id]; withSketches && merged[id] != m.Sketches {
			if data, err = e.link.Fetch(sketchesTopic, id); err != nil {
				return err
			}
			e.unpack(data)
			merged[id] = m.Sketches
		}
		if owner := e.link.Owner(); owner != nil && owner.ID == id {
			all.merging = m.Merging
			e.unpack(m.Records)
		}
		all.summaries = append(all.summaries, m.Summary)
	}
	e.merged = merged
	e.latest.Store(&all)
	return nil
}

// pack writes the records that have a trait, each as its kind and data. Then come a
// zero, and the digest of the rewrites under which their label values were kept.
func (e *exchange) pack(with state.Trait) []byte {
	var w record.Writer
	rewrites := e.Records.Export(with, func(kind state.Kind, data []byte) {
		w.Byte(byte(kind))
		w.Bytes(data)
	})
	w.Byte(0)
	w.Word(rewrites)
	return w.Data()
}

func (e *exchange) unpack(data []byte) {
	if len(data) == 0 {
		return
	}
	r := record.NewReader(data)
	var records []state.Record
	for kind := r.Byte(); kind != 0; kind = r.Byte() {
		records = append(records, state.Record{Kind: state.Kind(kind), Data: r.Bytes()})
	}
	rewrites := r.Word()
	e.warnOfSkipped(r.Err())
	if r.Err() != nil {
		return
	}
	for _, each := range records {
		e.warnOfSkipped(e.Records.Import(each.Kind, each.Data, rewrites))
	}
}
