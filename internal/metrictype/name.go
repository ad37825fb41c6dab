package metrictype

import (
	"slices"
	"strings"
	"unicode"

	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// Words in the name of a gauge that tell what it measures.
var (
	minimumWords = strings.Fields("min minimum lowest")
	// Sums of these mean nothing. The largest is at least a value that a source had.
	maximumWords = strings.Fields(`max maximum peak highest longest
		age ago uptime lag timestamp timestamps epoch unixtime expiry expiration since behind oldest
		percent percentage perc pct ratio fraction util utilization utilisation
		celsius fahrenheit kelvin degrees temp temperature temperatures
		avg average mean median percentile p50 p75 p90 p95 p98 p99 p999 stddev`)
	// These rule out a counter, however long the values only rise.
	levelWords = strings.Fields(`used usage free available capacity size length depth queue
		current active inflight pending open memory heap thread threads`)
	// So do these at its end, unless the name says what was done to them, as in evicted_keys.
	stockWords = strings.Fields("keys items entries objects documents series")
	// A name that ends in one of these counts events, even while none happens.
	eventWords = strings.Fields(`errors errs failures failcnt faults drops timeouts overflows retries attempts successes
		opens evictions exceptions rejections segs rsts datagrams octets`)
	// These make it a gauge of the events of late.
	recentWords = strings.Fields("pending current inflight last consecutive recent")
	// What follows one of these is a threshold, as in under_min_isr_partitions.
	thresholdWords = strings.Fields("at under over below above")
	// A count that has one of these is itself a limit, or an extreme.
	extremeWords = strings.Fields("min minimum lowest max maximum peak highest")
	// Without one of these, a number of bytes is a size.
	flowWords = strings.Fields("read written write sent received receive transmit transferred in out rx tx")
)

// hints say which kinds of word a name has.
type hints struct{ minimum, maximum, extreme, level, flow, bytes, events bool }

func hintsOf(name string) hints {
	words := wordsOf(name)
	for i := 1; i < len(words); i++ {
		if slices.Contains(thresholdWords, words[i-1]) && slices.Contains(extremeWords, words[i]) {
			words[i] = ""
		}
	}
	has := func(wanted ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool {
			// As in temp3 and 99thpercentile.
			stem := strings.TrimLeftFunc(word, unicode.IsDigit)
			if stem != word {
				stem = strings.TrimPrefix(stem, "th")
			}
			return slices.Contains(wanted, word) || slices.Contains(wanted, strings.TrimRightFunc(stem, unicode.IsDigit))
		})
	}
	h := hints{
		minimum: has(minimumWords...), maximum: has(maximumWords...), extreme: has(extremeWords...),
		level: has(levelWords...), flow: has(flowWords...), bytes: has("bytes"),
	}
	isRecent := has(recentWords...)
	isDone := h.flow || has("total") || slices.ContainsFunc(words, func(word string) bool { return strings.HasSuffix(word, "ed") })
	if n := len(words) - 1; n > 0 && words[n] == "count" {
		words = words[:n]
	}
	words = words[max(len(words)-1, 0):] // only the last counts from here on
	h.events, h.level = has(eventWords...) && !isRecent, h.level || has(stockWords...) && !isDone && !strings.HasSuffix(name, "_count")
	return h
}

// wordsOf splits a name at punctuation and at capitals, in lower case.
func wordsOf(name string) []string {
	var spaced strings.Builder
	var last rune
	for i, r := range name {
		followsAcronym := i+2 < len(name) && unicode.IsLower(rune(name[i+1])) // and is not its plural
		if unicode.IsUpper(r) && (!unicode.IsUpper(last) || followsAcronym) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		last = r
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

func hasSuffix(name string, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// gaugeAs says how a metric that is a gauge is merged.
func (e *entry) gaugeAs(name string, part series.Part) policy.MergeAs {
	switch {
	case part.Kind == series.Bucket, hasSuffix(name, "_count", "_sum", "_gcount", "_gsum") && (!e.hints.extreme || e.isOfFamily || hasSuffix(name, "_sum", "_gcount", "_gsum")):
		return policy.AsSum
	case name == "up", hasSuffix(name, "Min"), e.hints.minimum, hasSuffix(name, "_created") && (e.values == Timestamps || e.values <= Constant):
		return policy.AsMin
	case hasSuffix(name, "_info", "_time_seconds", "_boot_time", "_start_time", "_not_after", "_not_before", "Max"), e.hints.maximum, e.values == Timestamps && !e.hints.bytes && !e.hints.level:
		return policy.AsMax
	}
	return policy.AsSum
}

// guess gives the type of a metric that has no metadata.
func (e *entry) guess(name string, part series.Part) Type {
	values := e.values
	gauge := Type{As: e.gaugeAs(name, part), Source: FromValues, keepsFalling: values == KeepsFalling}
	if part.Kind == series.Bucket || strings.HasSuffix(name, "_total") {
		if values == KeepsFalling {
			return gauge
		}
		return Type{As: policy.AsCounter, Source: FromName, conventional: true}
	}
	namedAsCounter := hasSuffix(strings.ToLower(name), "_total", "_count", "_sum", "_bucket", ".count", ".sum", ".total")
	isLevel := e.hints.level || strings.HasSuffix(name, "_bytes") && !e.hints.flow
	switch {
	case values == Falls, values == KeepsFalling, values == Timestamps:
		return gauge
	case e.hints.events && gauge.As == policy.AsSum:
		return Type{As: policy.AsCounter, Source: FromName}
	case values == Constant && namedAsCounter:
		return gauge
	case namedAsCounter && !isLevel:
		return Type{As: policy.AsCounter, Source: FromName}
	case gauge.As == policy.AsSum && (values == Restarts || values == OnlyRises && (namedAsCounter || !isLevel)):
		return Type{As: policy.AsCounter, Source: FromValues}
	}
	return Type{As: gauge.As, Source: FromName}
}
