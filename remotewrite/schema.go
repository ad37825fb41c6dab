package remotewrite

// Field numbers, from the two specifications.
const (
	v1RequestSeries   = 1
	v1RequestMetadata = 3
	v2RequestSymbols  = 4
	v2RequestSeries   = 5

	// declarationsField is ours, and passes only between guards.
	declarationsField = 7001

	seriesLabels       = 1
	seriesSamples      = 2
	v1SeriesExemplars  = 3
	v1SeriesHistograms = 4
	v2SeriesHistograms = 3
	v2SeriesExemplars  = 4
	v2SeriesMetadata   = 5

	labelName  = 1
	labelValue = 2

	sampleValue     = 1
	sampleTimestamp = 2
	sampleStart     = 3

	exemplarLabels    = 1
	exemplarValue     = 2
	exemplarTimestamp = 3

	histogramSum          = 3
	histogramSchema       = 4
	histogramTimestamp    = 15
	histogramCustomValues = 16
	histogramStart        = 17

	metadataType     = 1
	v1MetadataFamily = 2
	v1MetadataHelp   = 4
	v1MetadataUnit   = 5
	v2MetadataHelp   = 3
	v2MetadataUnit   = 4
)

func (v Version) seriesField() uint32 {
	return [...]uint32{V1: v1RequestSeries, V2: v2RequestSeries}[v]
}

func (v Version) exemplarsField() uint32 {
	return [...]uint32{V1: v1SeriesExemplars, V2: v2SeriesExemplars}[v]
}

func (v Version) histogramsField() uint32 {
	return [...]uint32{V1: v1SeriesHistograms, V2: v2SeriesHistograms}[v]
}

// schema gives the type of a message's fields, by number. Decode checks every
// message against its schema, so that later readers needn't.
type schema []fieldType

type fieldType uint8

const (
	unknownField fieldType = iota
	varintField
	doubleField
	stringField
	varintsField
	doublesField
	labelField
	spanField
)

var (
	labelSchema      = schema{labelName: stringField, labelValue: stringField}
	spanSchema       = schema{1: varintField, 2: varintField}
	v1MetadataSchema = schema{metadataType: varintField, v1MetadataFamily: stringField, v1MetadataHelp: stringField, v1MetadataUnit: stringField}

	// In samples and histograms, 2.0 only adds a start timestamp after the last field of 1.0.
	v2SampleSchema    = schema{sampleValue: doubleField, sampleTimestamp: varintField, sampleStart: varintField}
	v2HistogramSchema = schema{
		1: varintField, 2: doubleField, histogramSum: doubleField, histogramSchema: varintField, 5: doubleField, 6: varintField, 7: doubleField,
		8: spanField, 9: varintsField, 10: doublesField, 11: spanField, 12: varintsField, 13: doublesField,
		14: varintField, histogramTimestamp: varintField, histogramCustomValues: doublesField, histogramStart: varintField,
	}
	sampleSchemas    = [...]schema{V1: v2SampleSchema[:sampleTimestamp+1], V2: v2SampleSchema}
	histogramSchemas = [...]schema{V1: v2HistogramSchema[:histogramCustomValues+1], V2: v2HistogramSchema}
	exemplarSchemas  = [...]schema{
		V1: {exemplarLabels: labelField, exemplarValue: doubleField, exemplarTimestamp: varintField},
		V2: {exemplarLabels: varintsField, exemplarValue: doubleField, exemplarTimestamp: varintField},
	}
)

func (s schema) has(number uint32) bool { return int(number) < len(s) }

// fits reports whether message is well formed. Unknown fields may hold anything.
func (s schema) fits(message string) bool {
	f := fields{rest: message}
	for f.next() {
		if s.has(f.number) && !s[f.number].fits(&f) {
			return false
		}
	}
	return !f.malformed
}

func (t fieldType) fits(f *fields) bool {
	switch t {
	case varintField:
		return f.wire == wireVarint
	case doubleField:
		return f.wire == wireFixed64
	case stringField:
		return f.wire == wireBytes
	case varintsField:
		return f.wire == wireVarint || f.wire == wireBytes && areVarints(f.bytes)
	case doublesField:
		return f.wire == wireFixed64 || f.wire == wireBytes && len(f.bytes)%8 == 0
	case labelField:
		return f.wire == wireBytes && labelSchema.fits(f.bytes)
	case spanField:
		return f.wire == wireBytes && spanSchema.fits(f.bytes)
	default:
		return true
	}
}

func areVarints(packed string) bool {
	for packed != "" {
		_, n := uvarint(packed)
		if n == 0 {
			return false
		}
		packed = packed[n:]
	}
	return true
}

// fullSampleBytes is the size of a plain sample with a value.
const fullSampleBytes = 18

// plainSampleSize returns the size of the sample field at the start of s, if it
// has one of the two shapes that nearly all have, and else 0. They are a
// timestamp of six bytes (the years 1971 to 2109), after a value unless that is zero.
func plainSampleSize(s string) int {
	const (
		timestampMask  = 0x80_80_80_80_80_80_ff_00
		timestampShape = 0x00_80_80_80_80_80_10_00
	)
	if len(s) >= fullSampleBytes && s[:3] == "\x12\x10\x09" && load64(s[10:])&timestampMask == timestampShape {
		return fullSampleBytes
	}
	if len(s) >= 9 && s[:2] == "\x12\x07" && load64(s[1:])&timestampMask == timestampShape {
		return 9
	}
	return 0
}
