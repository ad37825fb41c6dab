package metrictype

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/util/record"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

const (
	// entryBytes is what an entry costs, besides its name.
	entryBytes = 144
	// lifetime is how many ticks an entry lasts when it is neither stated again nor asked for.
	lifetime = 2 * window.TicksPerWindow
)

// suffixesOf lists the known types, each with the names that its families have. It
// keeps a gauge `jobs` from deciding the type of a counter `jobs_total`.
var suffixesOf = map[model.MetricType][]string{
	model.MetricTypeCounter:        {"_total", "_created"},
	model.MetricTypeGauge:          {},
	model.MetricTypeHistogram:      {"_bucket", "_sum", "_count", "_created"},
	model.MetricTypeSummary:        {"_sum", "_count", "_created"},
	model.MetricTypeGaugeHistogram: {"_bucket", "_sum", "_count", "_gsum", "_gcount"},
	model.MetricTypeInfo:           {"_info"},
	model.MetricTypeStateset:       {},
}

// Table remembers what metadata and values have said about one tenant's metrics.
// It is safe for concurrent use. Out of memory it learns no more names.
type Table struct {
	memory  *memory.Account
	version atomic.Uint32

	mu      sync.Mutex
	tick    uint64
	entries map[string]*entry
}

type entry struct {
	declared model.MetricType
	values   Behaviour
	hints    hints
	used     uint64 // a tick
	// statedUntil is the tick up to which the declared type is fresh. Another that comes by then is that of another
	// job's metric of this name, such as a gauge x beside the counter x_total, and disputes it up to disputedUntil.
	statedUntil, disputedUntil uint64
	// isOfFamily is set in a copy whose declared type is that of its family.
	isOfFamily bool
}

// NewTable returns an empty table.
func NewTable(account *memory.Account) *Table {
	return &Table{memory: account, entries: map[string]*entry{}}
}

// Version changes whenever an answer of Of may have.
func (t *Table) Version() uint32 { return t.version.Load() }

// Learn notes the type that metadata gives a family. If that is new, it returns a record for [Table.Load].
func (t *Table) Learn(family string, typ model.MetricType) (change []byte) {
	if _, known := suffixesOf[typ]; !known {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.ensure(family, t.memory.HasSpareRoom)
	if e == nil {
		return nil
	}
	isFresh, isCounterAndGauge := t.tick < e.statedUntil, isCounterOrGauge(typ) && isCounterOrGauge(e.declared)
	if e.statedUntil = t.tick + window.TicksPerSlice; e.declared == typ {
		return nil
	}
	if isFresh && isCounterAndGauge {
		e.disputedUntil = e.statedUntil
	}
	e.declared = model.MetricType(strings.Clone(string(typ)))
	return t.changed(family, e)
}

func isCounterOrGauge(typ model.MetricType) bool {
	return typ == model.MetricTypeCounter || typ == model.MetricTypeGauge
}

// LearnValues is Learn for what a metric's values have shown. It also holds the
// metric's place, so that its metadata finds room in a flood of other names.
func (t *Table) LearnValues(metric string, values Behaviour) (change []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.ensure(metric, func(n int) bool { return t.memory.HasRoomFor(0, n) })
	if e == nil || e.values == values || values <= Changes && values < e.values || values == OnlyRises && e.values == Restarts {
		return nil
	}
	e.values = values
	return t.changed(metric, e)
}

func (t *Table) ensure(name string, hasRoom func(int) bool) *entry {
	if t.entries[name] == nil && hasRoom(entryBytes+len(name)) {
		t.memory.Force(entryBytes + len(name))
		t.entries[strings.Clone(name)] = &entry{hints: hintsOf(name)}
	}
	return t.use(name)
}

func (t *Table) use(name string) *entry {
	e := t.entries[name]
	if e != nil {
		e.used = t.tick
	}
	return e
}

func (t *Table) changed(name string, e *entry) []byte {
	t.version.Add(1)
	var w record.Writer
	e.write(&w, name)
	return w.Data()
}

// Of says how a series with these forwarded labels is merged. The rules may be nil.
func (t *Table) Of(rules *policy.Rules, ls series.Labels) Type {
	if rules != nil {
		if as, ok := rules.MergeAs(ls); ok {
			return Type{As: as, Source: FromMerges}
		}
	}
	name, part := ls.Metric(), series.PartOf(ls)
	e, isListed := t.lookUp(name)
	if !isListed {
		e.hints = hintsOf(name)
	}
	declared, typ := e.declared, Type{As: policy.AsCounter, Source: FromMetadata}
	switch {
	case declared == "":
		typ = e.guess(name, part)
	case declared == model.MetricTypeInfo:
		typ.As = policy.AsMax
	case declared == model.MetricTypeGauge, declared == model.MetricTypeGaugeHistogram, declared == model.MetricTypeStateset,
		declared == model.MetricTypeSummary && !hasSuffix(name, "_sum", "_count"), hasSuffix(name, "_created") && (e.isOfFamily || e.values == Timestamps):
		typ.As = e.gaugeAs(name, part)
	}
	// A label called quantile is a summary's, unless metadata says that the metric is a gauge.
	typ.Unmergeable = part.Kind == series.Quantile && declared != model.MetricTypeGauge
	return typ
}

// Declared returns the type that metadata gives the family of a metric.
func (t *Table) Declared(metric string) model.MetricType {
	e, _ := t.lookUp(metric)
	return cmp.Or(e.declared, model.MetricTypeUnknown)
}

// lookUp returns a copy of a metric's entry, with the type of its family if it has none of its own.
func (t *Table) lookUp(metric string) (found entry, isListed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.use(metric); e != nil {
		found, isListed = *e, true
	}
	if found.disputedUntil != 0 {
		found.declared = ""
	}
	if at := strings.LastIndexByte(metric, '_'); found.declared == "" && at >= 0 {
		if e := t.use(metric[:at]); e != nil && slices.Contains(suffixesOf[e.declared], metric[at:]) {
			found.declared, found.isOfFamily = e.declared, true
		}
	}
	return found, isListed
}

// Advance moves the tenant's clock, in ticks, and forgets the names that are no longer in use.
func (t *Table) Advance(tick uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	was := t.tick
	t.tick = tick
	if tick/window.TicksPerSlice == was/window.TicksPerSlice {
		return
	}
	for name, e := range t.entries {
		if e.used == 0 {
			e.used = tick // it was loaded before the clock was
		}
		if e.disputedUntil != 0 && tick >= e.disputedUntil {
			e.disputedUntil = 0
			t.version.Add(1)
		}
		if tick-e.used > lifetime {
			delete(t.entries, name)
			t.memory.Give(entryBytes + len(name))
		}
	}
}

// A record is pairs of texts: a name, and then a metadata type or one of these.
var behaviourTexts = []string{
	Constant: "values are constant", Changes: "values change",
	OnlyRises: "values only rise", Falls: "values fall", KeepsFalling: "values keep falling", Timestamps: "values are timestamps",
	Restarts: "values rise and restart",
}

func (e *entry) write(w *record.Writer, name string) {
	for _, text := range []string{string(e.declared), behaviourTexts[e.values]} {
		if text != "" {
			w.Text(name)
			w.Text(text)
		}
	}
}

// Save emits records for [Table.Load].
func (t *Table) Save(emit func(data []byte)) {
	const recordBytes = 64 << 10
	records := []*record.Writer{{}}
	t.mu.Lock()
	for name, e := range t.entries {
		if records[len(records)-1].Len() > recordBytes {
			records = append(records, new(record.Writer))
		}
		e.write(records[len(records)-1], name)
	}
	t.mu.Unlock()
	for _, w := range records {
		if w.Len() > 0 {
			emit(w.Data())
		}
	}
}

// Load applies a record.
func (t *Table) Load(data []byte) error {
	for r := record.NewReader(data); r.More(); {
		name, text := r.Text(), r.Text()
		if r.Err() != nil {
			return fmt.Errorf("metric types: %w", r.Err())
		}
		if values := slices.Index(behaviourTexts, text); values > 0 {
			t.LearnValues(name, Behaviour(values))
		} else {
			t.Learn(name, model.MetricType(text))
		}
	}
	return nil
}
