package otlp

// Field numbers, from opentelemetry-proto.
const (
	exportResources = 1

	resourceMetricsResource = 1
	resourceMetricsScopes   = 2
	// Senders from before OTLP 0.19 may use this one instead.
	resourceMetricsLibraries = 1000
	resourceAttributes       = 1

	scopeMetricsScope     = 1
	scopeMetricsMetrics   = 2
	scopeMetricsSchemaURL = 3
	scopeName             = 1
	scopeVersion          = 2
	scopeAttributes       = 3

	metricName        = 1
	metricDescription = 2
	metricUnit        = 3
	metricGauge       = 5
	metricSum         = 7
	metricHistogram   = 9
	metricExponential = 10
	metricSummary     = 11

	// In each of the five kinds of data.
	dataPoints      = 1
	dataTemporality = 2
	dataIsMonotonic = 3

	// In each kind of point. Number points have no count or sum.
	pointStart = 2
	pointTime  = 3
	pointCount = 4
	pointSum   = 5

	numberDouble     = 4
	numberExemplars  = 5
	numberInt        = 6
	numberAttributes = 7
	numberFlags      = 8

	histogramCounts     = 6
	histogramBounds     = 7
	histogramExemplars  = 8
	histogramAttributes = 9
	histogramFlags      = 10

	exponentialAttributes = 1
	exponentialScale      = 6
	exponentialZeroCount  = 7
	exponentialPositive   = 8
	exponentialNegative   = 9
	exponentialFlags      = 10
	exponentialExemplars  = 11
	bucketsOffset         = 1
	bucketsCounts         = 2

	summaryQuantiles  = 6
	summaryAttributes = 7
	summaryFlags      = 8
	quantileRank      = 1
	quantileValue     = 2

	exemplarTime       = 2
	exemplarDouble     = 3
	exemplarSpanID     = 4
	exemplarTraceID    = 5
	exemplarInt        = 6
	exemplarAttributes = 7

	attributeKey   = 1
	attributeValue = 2
	valueString    = 1
	valueBool      = 2
	valueInt       = 3
	valueDouble    = 4
	valueArray     = 5
	valueMap       = 6
	valueBytes     = 7
	// In an array or a map.
	listValues = 1
)

const (
	temporalityDelta      = 1
	temporalityCumulative = 2

	flagNoRecordedValue = 1
)

// Field numbers, from remote write 1.0.
const (
	writeSeries   = 1
	writeMetadata = 3

	seriesLabels     = 1
	seriesSamples    = 2
	seriesExemplars  = 3
	seriesHistograms = 4

	labelName       = 1
	labelValue      = 2
	sampleValue     = 1
	sampleTimestamp = 2

	// These two are from 2.0. Only deltas have them, which reach no storage.
	sampleStart    = 3
	histogramStart = 17

	metadataType   = 1
	metadataFamily = 2
	metadataHelp   = 4
	metadataUnit   = 5
)
