package merge

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/common/model"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Where the way to merge a metric came from.
const (
	FromMerges   = "merges"
	FromMetadata = "metadata"
	FromName     = "name"
)

// familyBytes is what a family costs in [Types], besides its name.
const familyBytes = 64

// knownTypes keeps [Types] from holding a sender's own text as a type.
var knownTypes = []model.MetricType{
	model.MetricTypeCounter, model.MetricTypeGauge, model.MetricTypeHistogram, model.MetricTypeGaugeHistogram,
	model.MetricTypeSummary, model.MetricTypeInfo, model.MetricTypeStateset,
}

// Types remembers what one tenant's metadata says about each metric family. It is
// safe for concurrent use. Out of memory it learns no more families.
type Types struct {
	memory *memory.Account
	// version tells groups that they must ask again.
	version atomic.Uint32

	mu       sync.RWMutex
	families map[string]model.MetricType
}

// NewTypes returns an empty Types.
func NewTypes(account *memory.Account) *Types {
	return &Types{memory: account, families: map[string]model.MetricType{}}
}

// Learn notes the type of a family, and reports whether that is news. It keeps a copy of the name.
func (t *Types) Learn(family string, typ model.MetricType) (changed bool) {
	for _, known := range knownTypes {
		if known == typ {
			return t.get(family) != known && t.set(family, known)
		}
	}
	return false
}

func (t *Types) get(family string) model.MetricType {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.families[family]
}

func (t *Types) set(family string, typ model.MetricType) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.families[family]; !known && !t.memory.Take(familyBytes+len(family)) {
		return false
	}
	t.families[strings.Clone(family)] = typ
	t.version.Add(1)
	return true
}

// Of says how a series with these forwarded labels is merged, and whether that comes
// from [FromMerges], [FromMetadata] or [FromName]. The rules may be nil.
func (t *Types) Of(rules *policy.Rules, ls series.Labels) (as policy.MergeAs, source string) {
	if rules != nil {
		if as, ok := rules.MergeAs(ls); ok {
			return as, FromMerges
		}
	}
	name := ls.Metric()
	switch typ, suffix := t.declared(name); {
	case typ == "" && hasSuffix(name, "_total", "_count", "_sum", "_bucket"):
		return policy.AsCounter, FromName
	case typ == "":
		return gaugeByName(name), FromName
	case typ == model.MetricTypeInfo:
		return policy.AsMax, FromMetadata
	case typ == model.MetricTypeGauge, typ == model.MetricTypeGaugeHistogram, typ == model.MetricTypeStateset,
		typ == model.MetricTypeSummary && suffix == "", suffix == "_created":
		return gaugeByName(name), FromMetadata
	default:
		return policy.AsCounter, FromMetadata
	}
}

// Declared returns the type that metadata gives the family of a metric.
func (t *Types) Declared(metric string) model.MetricType {
	typ, _ := t.declared(metric)
	return cmp.Or(typ, model.MetricTypeUnknown)
}

// declared returns the type of the family that a name belongs to, and what the name adds to the family's.
func (t *Types) declared(name string) (typ model.MetricType, suffix string) {
	if typ := t.get(name); typ != "" {
		// Remote write 2.0 gives each series its family's type under its own name.
		for _, suffix := range []string{"_sum", "_count", "_created"} {
			if strings.HasSuffix(name, suffix) {
				return typ, suffix
			}
		}
		return typ, ""
	}
	at := strings.LastIndexByte(name, '_')
	if at < 0 {
		return "", ""
	}
	typ, suffix = t.get(name[:at]), name[at:]
	if !hasSuffix(suffix, suffixesOf[typ]...) {
		return "", ""
	}
	return typ, suffix
}

// suffixesOf keeps a gauge `jobs` from deciding the type of a counter `jobs_total`.
var suffixesOf = map[model.MetricType][]string{
	model.MetricTypeCounter:        {"_total", "_created"},
	model.MetricTypeHistogram:      {"_bucket", "_sum", "_count", "_created"},
	model.MetricTypeSummary:        {"_sum", "_count", "_created"},
	model.MetricTypeGaugeHistogram: {"_bucket", "_sum", "_count", "_gsum", "_gcount"},
	model.MetricTypeInfo:           {"_info"},
}

func gaugeByName(name string) policy.MergeAs {
	switch {
	case name == "up", hasSuffix(name, "_created"):
		return policy.AsMin
	case hasSuffix(name, "_info", "_ratio", "_celsius", "_timestamp_seconds", "_time_seconds"):
		return policy.AsMax
	}
	return policy.AsSum
}

func hasSuffix(name string, suffixes ...string) bool {
	for _, suffix := range suffixes {
		if strings.HasSuffix(name, suffix) {
			return true
		}
	}
	return false
}

// TypeRecord returns a record for [Types.Load], to be journalled when Learn reports a change.
func TypeRecord(family string, typ model.MetricType) []byte { return appendType(nil, family, typ) }

func appendType(record []byte, family string, typ model.MetricType) []byte {
	return appendText(appendText(record, family), string(typ))
}

func appendText(record []byte, text string) []byte {
	return append(binary.AppendUvarint(record, uint64(len(text))), text...)
}

// Save emits records for [Types.Load].
func (t *Types) Save(emit func(record []byte)) {
	var records [][]byte
	t.mu.RLock()
	for family, typ := range t.families {
		if len(records) == 0 || len(records[len(records)-1]) > recordBytes {
			records = append(records, nil)
		}
		last := &records[len(records)-1]
		*last = appendType(*last, family, typ)
	}
	t.mu.RUnlock()
	for _, record := range records {
		emit(record)
	}
}

// Load applies a record of [Types.Save] or [TypeRecord].
func (t *Types) Load(record []byte) error {
	for r := (reader{rest: record}); r.more(); {
		family, typ := r.text(), r.text()
		if r.err != nil {
			return fmt.Errorf("metric types: %w", r.err)
		}
		t.Learn(family, model.MetricType(typ))
	}
	return nil
}
