package sendqueue

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/cardguard/cardguard/internal/merge"
	"github.com/cardguard/cardguard/internal/upstream"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/series"
)

// A record is a number that tells the senders apart, or 0 for those without credentials; a count of
// the headers that name the tenant; and then samples. Each has the words series id, replica, digest
// of the rewrites, timestamp and value, a count of labels, and a native histogram. Exemplars are left out.
const recordBytes = 256 << 10

// restoredQueue is saved samples whose sender had credentials, which are never saved.
// They go to the first sender that brings one of their series.
type restoredQueue struct {
	sender  uint64
	samples []merge.Sample
	ids     map[uint64]bool
	loaded  time.Time
}

// Save emits what waits, for a clean stop. It leaves out the labels that other rewrites led to, since those
// may hold a value that is now removed, and returns how many samples it has saved and left out.
func (q *Queue) Save(rewrites uint64, emit func(data []byte)) (saved, lost int) {
	type waiting struct {
		from    upstream.Sender
		samples []merge.Sample
	}
	var all []waiting
	q.mu.Lock()
	for _, r := range q.restored {
		all = append(all, waiting{upstream.Sender{Credentials: 1}, r.samples})
	}
	for _, s := range q.senders {
		all = append(all, waiting{s.from, append(samplesOf(s.failed), s.samples...)})
	}
	q.mu.Unlock()

	var w record.Writer
	for n, queue := range all {
		for _, s := range queue.samples {
			if s.Series.Rewrites != rewrites {
				lost++
				continue
			}
			saved++
			if w.Len() == 0 {
				writeSender(&w, uint64(n+1), queue.from)
			}
			writeSample(&w, s)
			if w.Len() > recordBytes {
				emit(w.Data())
				w.Reset()
			}
		}
		if w.Len() > 0 {
			emit(w.Data())
			w.Reset()
		}
	}
	return saved, lost
}

func writeSender(w *record.Writer, number uint64, from upstream.Sender) {
	w.Number(min(from.Credentials, 1) * number)
	var names []string
	for name, values := range from.Header {
		if from.Credentials == 0 && from.Tenant != "" && slices.Equal(values, []string{from.Tenant}) {
			names = append(names, name)
		}
	}
	w.Number(uint64(len(names)))
	for _, name := range names {
		w.Text(name)
	}
}

func writeSample(w *record.Writer, s merge.Sample) {
	for _, word := range [...]uint64{s.Series.ID, s.Series.Replica, s.Series.Rewrites, uint64(s.Timestamp)} {
		w.Word(word)
	}
	w.Float(s.Value)
	w.Number(uint64(len(s.Series.Labels)))
	for _, l := range s.Series.Labels {
		w.Text(l.Name)
		w.Text(l.Value)
	}
	merge.WriteHistogram(w, cmp.Or(s.Extra, new(merge.Extra)).Histogram)
}

// Load applies a record of Save.
func (q *Queue) Load(data []byte) error {
	r := record.NewReader(data)
	sender, from := r.Number(), upstream.Sender{Tenant: q.opts.Tenant, Header: http.Header{}}
	for range r.Count(1) {
		from.Header.Set(r.Text(), from.Tenant)
	}
	var samples []merge.Sample
	for shared := map[series.Label]*series.Label{}; r.More(); {
		samples = append(samples, readSample(r, shared))
	}
	if r.Err() != nil {
		return fmt.Errorf("unsent samples: %w", r.Err())
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.memory.Force(len(samples) * sampleBytes)
	if sender == 0 {
		s := q.senderOf(0)
		s.from = from
		s.add(samples, q.opts.Now())
		s.heldUpTo = s.done + uint64(s.pending) // some may be held ones
		return nil
	}
	if n := len(q.restored); n == 0 || q.restored[n-1].sender != sender {
		q.restored = append(q.restored, &restoredQueue{sender: sender, ids: map[uint64]bool{}, loaded: q.opts.Now()})
	}
	restored := q.restored[len(q.restored)-1]
	restored.samples = append(restored.samples, samples...)
	for _, s := range samples {
		restored.ids[s.Series.ID] = true
	}
	return nil
}

func readSample(r *record.Reader, shared map[series.Label]*series.Label) merge.Sample {
	s := merge.Sample{Series: &merge.Series{ID: r.Word(), Replica: r.Word(), Rewrites: r.Word()}, Timestamp: int64(r.Word()), Value: r.Float()}
	for range r.Count(2) {
		l := series.Label{Name: r.Text(), Value: r.Text()}
		if shared[l] == nil {
			shared[l] = &l
		}
		s.Series.Labels = append(s.Series.Labels, shared[l])
	}
	if h := merge.ReadHistogram(r); h != nil {
		s.Extra = &merge.Extra{Histogram: h}
	}
	return s
}

// adoptRestored puts saved samples ahead of the new ones of the same series.
func (q *Queue) adoptRestored(samples []merge.Sample, now time.Time) {
	q.restored = slices.DeleteFunc(q.restored, func(r *restoredQueue) bool {
		i := slices.IndexFunc(samples, func(s merge.Sample) bool { return r.ids[s.Series.ID] })
		if i >= 0 {
			q.senderOf(samples[i].Series.Credentials).add(r.samples, now)
		}
		return i >= 0
	})
}
