package otlp

import (
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"github.com/prometheus/prometheus/config"
	"github.com/prometheus/prometheus/model/exemplar"
	"github.com/prometheus/prometheus/model/histogram"
	"github.com/prometheus/prometheus/model/labels"
	"github.com/prometheus/prometheus/prompb"
	"github.com/prometheus/prometheus/storage"
	"github.com/prometheus/prometheus/storage/remote/otlptranslator/prometheusremotewrite"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

var seeds = flag.Int("seeds", 300, "how many random exports to compare with Prometheus's translation")

// line spells a sample as a storage would hold it.
func line(ls labels.Labels, timestamp int64, v float64, h *histogram.Histogram, es []exemplar.Exemplar, kind string) string {
	value := fmt.Sprintf("%v (%x)", v, math.Float64bits(v))
	if h != nil {
		// Empty buckets mean nothing, and a delta is no gauge once it has been added up.
		h = h.Copy().Compact(0)
		value = fmt.Sprint(h.Count, math.Float64bits(h.Sum), h.Schema, h.ZeroThreshold, h.ZeroCount,
			h.PositiveSpans, h.PositiveBuckets, h.NegativeSpans, h.NegativeBuckets, h.CustomValues)
	}
	var examples []string
	for _, e := range es {
		examples = append(examples, fmt.Sprint(e.Ts, e.Value, e.Labels))
	}
	return fmt.Sprint(ls, " ", value, " @", timestamp, " ", kind, " ", examples)
}

// recorder takes what Prometheus's translator appends.
type recorder struct {
	storage.AppenderV2
	lines   []string
	invalid int
}

func (r *recorder) Append(_ storage.SeriesRef, ls labels.Labels, _, t int64, v float64, h *histogram.Histogram, _ *histogram.FloatHistogram, o storage.AOptions) (storage.SeriesRef, error) {
	kind := string(o.Metadata.Type)
	if o.Metadata.Type == model.MetricTypeUnknown {
		kind = "delta"
	}
	if h != nil && h.Validate() != nil {
		r.invalid++
	}
	// A storage drops empty labels, and those decide the order of exemplars that are otherwise alike.
	es := slices.Clone(o.Exemplars)
	for i := range es {
		es[i].Labels = es[i].Labels.WithoutEmpty()
	}
	slices.SortFunc(es, exemplar.Compare)
	r.lines = append(r.lines, line(ls, t, v, h, es, kind))
	return 0, nil
}

func prometheusTranslates(t *testing.T, configFile string, export pmetric.Metrics) *recorder {
	whole, err := config.Load(configFile, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	c, r := whole.OTLPConfig, new(recorder)
	_, err = prometheusremotewrite.NewPrometheusConverter(r).FromMetrics(t.Context(), export, prometheusremotewrite.Settings{
		AddMetricSuffixes:                    c.TranslationStrategy.ShouldAddSuffixes(),
		AllowUTF8:                            !c.TranslationStrategy.ShouldEscape(),
		PromoteResourceAttributes:            prometheusremotewrite.NewPromoteResourceAttributes(c),
		KeepIdentifyingResourceAttributes:    c.KeepIdentifyingResourceAttributes,
		ConvertHistogramsToNHCB:              c.ConvertHistogramsToNHCB,
		PromoteScopeMetadata:                 c.PromoteScopeMetadata,
		LabelNameUnderscoreSanitization:      c.LabelNameUnderscoreSanitization,
		LabelNamePreserveMultipleUnderscores: c.LabelNamePreserveMultipleUnderscores,
		AllowDeltaTemporality:                true,
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// translated is what an export became.
type translated struct {
	Rejected
	writes []prompb.WriteRequest
	lines  []string
}

// translate also checks that each write is well formed, and fits its buffer.
func translate(t testing.TB, with *Translator, export []byte, bufferBytes int) (got translated, err error) {
	got.Rejected, err = with.Translate(export, Sink{Buffer: make([]byte, bufferBytes), MaxBytes: 64 << 20, Flush: func(w Write) error {
		var request prompb.WriteRequest
		if err := request.Unmarshal(w.Body); err != nil || len(w.Body) > bufferBytes {
			t.Fatalf("a write of %d bytes: %v", len(w.Body), err)
		}
		var kinds []string
		for _, run := range w.Runs {
			kind := string(run.Type)
			if run.Delta {
				kind = "delta"
			}
			kinds = append(kinds, slices.Repeat([]string{kind}, run.Series)...)
		}
		if len(kinds) != len(request.Timeseries) {
			t.Fatalf("%d series, and runs for %d", len(request.Timeseries), len(kinds))
		}
		for i, s := range request.Timeseries {
			got.lines = append(got.lines, lineOf(t, s, kinds[i]))
		}
		got.writes = append(got.writes, request)
		return nil
	}})
	return got, err
}

func lineOf(t testing.TB, s prompb.TimeSeries, kind string) string {
	var b labels.ScratchBuilder
	ls := s.ToLabels(&b, nil)
	_, hasDuplicate := ls.HasDuplicateLabelNames()
	sorted := slices.IsSortedFunc(s.Labels, func(a, b prompb.Label) int { return strings.Compare(a.Name, b.Name) })
	if !sorted || hasDuplicate || !ls.Has(model.MetricNameLabel) || !ls.IsValid(model.UTF8Validation) || len(s.Samples)+len(s.Histograms) != 1 {
		t.Fatalf("an invalid series: %v", s)
	}
	var es []exemplar.Exemplar
	for _, e := range s.Exemplars {
		es = append(es, e.ToExemplar(&b, nil))
	}
	if len(s.Histograms) > 0 {
		return line(ls, s.Histograms[0].Timestamp, 0, s.Histograms[0].ToIntHistogram(), es, kind)
	}
	return line(ls, s.Samples[0].Timestamp, s.Samples[0].Value, nil, es, kind)
}

func loadConfig(t testing.TB, content string) (Config, error) {
	path := filepath.Join(t.TempDir(), "otlp.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadConfig(path)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func protobufOf(export pmetric.Metrics) []byte {
	return must(new(pmetric.ProtoMarshaler).MarshalMetrics(export))
}

func TestAgreesWithPrometheus(t *testing.T) {
	// Prometheus logs each attribute that it overwrites.
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
	translators := map[string]*Translator{}
	compared := 0
	for seed := range uint64(*seeds) {
		d := dice{rand.New(rand.NewPCG(seed, 18))}
		file, export := d.configFile(), d.export()
		if translators[file] == nil {
			translators[file] = NewTranslator(must(loadConfig(t, file)))
		}
		body := protobufOf(export)
		if d.chance(3) {
			text := must(new(pmetric.JSONMarshaler).MarshalMetrics(export))
			// JSON has only one NaN, and no empty bytes.
			export, body = must(new(pmetric.JSONUnmarshaler).UnmarshalMetrics(text)), must(FromJSON(text))
		} else {
			export = must(new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(body))
		}

		want := prometheusTranslates(t, file, export)
		got, err := translate(t, translators[file], body, 1<<20)
		if err != nil || got.Points != want.invalid {
			t.Fatalf("seed %d: %v, %+v, and Prometheus finds %d invalid", seed, err, got.Rejected, want.invalid)
		}
		// Prometheus would store nothing of such an export.
		if want.invalid > 0 {
			continue
		}
		for i := range max(len(got.lines), len(want.lines)) {
			if ours, theirs := append(got.lines, "")[i], append(want.lines, "")[i]; ours != theirs {
				t.Fatalf("seed %d, sample %d, with\n%s\nours:   %.2000s\ntheirs: %.2000s", seed, i, file, ours, theirs)
			}
		}
		compared += len(want.lines)
	}
	if t.Logf("compared %d samples", compared); compared < 5**seeds {
		t.Error("that is too few")
	}
}
