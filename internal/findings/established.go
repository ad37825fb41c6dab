package findings

import (
	"maps"
	"regexp"
	"slices"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

const maxEstablishedValues = 256

// spareEstablished adds to the finding the culprits' values that flowed within its scope before
// the explosion, which is some ticks old. The series that lack a culprit count as having the
// value "". It says how many of those values the finding then has. The series that settled
// marks were in its scope before: they matter only to a further label, and its rule may have hidden them.
func (f *finding) spareEstablished(d *diagnosis, age int, settled []bool) (spared suggest.Sparing) {
	inScope := d.selects(f.Scope...)
	for i, isSettled := range settled {
		inScope[i] = inScope[i] && (!isSettled || len(f.Established) < len(f.Labels))
	}
	isEstablished := slices.Clone(inScope)
	for _, name := range f.Labels {
		l := d.label(name)
		if l == nil {
			continue
		}
		isOld, start := d.oldValues(l, inScope, age)
		for i, code := range l.Codes {
			isEstablished[i] = isEstablished[i] && (isOld[code] || code == 0 && d.sample.Series[i].Silent <= 1)
		}
		if d.mayLackValues(l, start) {
			spared = suggest.SparesSampled
		}
	}
	known := f.Established
	f.Established = nil
	for _, name := range f.Labels {
		l, weights := d.label(name), map[string][]int{}
		for i, s := range d.sample.Series {
			if text, ok := valueAt(l, i); isEstablished[i] && ok {
				weights[text] = append(weights[text], s.Weight)
			} else if isEstablished[i] && (settled == nil || !settled[i]) {
				spared = suggest.SparesNone
			}
		}
		for text, w := range weights {
			// Where a sample met a value only once, it has missed others.
			if text != "" && len(w) == 1 && w[0] > 1 {
				spared = suggest.SparesNone
			}
		}
		values := union(valuesOf(known, name), slices.Collect(maps.Keys(weights)))
		if len(values) > maxEstablishedValues {
			spared = suggest.SparesNone
		}
		f.Established = append(f.Established, matcher{Label: name, Values: values})
	}
	return spared
}

// mayLackValues is true if the label may have had a value, before some ticks ago, that the sample missed.
func (d *diagnosis) mayLackValues(l *cardinality.SampledLabel, age int) bool {
	if l.Age <= age {
		return false
	}
	met := 0
	for _, v := range d.historyOf(l, d.selects())[1:] {
		if v.age > age && v.age < len(l.Gains) {
			met++
		}
	}
	return births(l.Gains).sum(age+1, len(l.Gains)) > met ||
		slices.ContainsFunc(d.sample.Series, func(s cardinality.SampledSeries) bool { return s.Age > age && s.Weight > 1 })
}

// value is what a sample shows of one value of a label.
type value struct {
	// age is that of its oldest series, or -1 if it has none.
	age int
	// flows is false if all its series have ended.
	flows bool
}

func (d *diagnosis) historyOf(l *cardinality.SampledLabel, among []bool) []value {
	values := slices.Repeat([]value{{age: -1}}, len(l.Terms))
	for i, code := range l.Codes {
		if v := &values[code]; among[i] {
			*v = value{max(v.age, d.sample.Series[i].Age), v.flows || !d.hasEnded(i)}
		}
	}
	return values
}

// oldValues marks the codes of the values that some series had before an explosion of some age,
// and returns the age of its first value. Sparing one of its values costs a few series, and
// failing to spare a healthy one costs that one, so a value in doubt is spared.
func (d *diagnosis) oldValues(l *cardinality.SampledLabel, among []bool, age int) (isOld []bool, start int) {
	values := d.historyOf(l, among)
	values[0].age = -1
	var newest []string
	for code, v := range slices.Backward(values) {
		// Sparing only those bounds that look different would leave a histogram with some of its buckets.
		if v.age >= 0 && v.age <= min(age, d.at.oldest)/2 && l.Texts[code] != "" && !series.IsBoundLabel(l.Name) {
			newest = append(newest, l.Texts[code])
		}
	}
	form := formsOf(newest)
	isAlike := func(code int) bool { return l.Texts[code] == "" || form.fits(l.Texts[code]) }
	start = firstAge(values, min(age, cardinality.MaxAge-1), form != nil, isAlike)

	var oldFlowing, oldEnded, newFlowing, newEnded int
	for _, v := range values {
		switch {
		case v.age > start && v.flows:
			oldFlowing++
		case v.age > start:
			oldEnded++
		case v.age > d.at.silenceLag() && v.flows:
			newFlowing++
		case v.age > d.at.silenceLag():
			newEnded++
		}
	}
	isOld = make([]bool, len(values))
	for code, v := range values {
		switch {
		case v.age > start:
			// A silent one may be sent rarely, unless most are gone.
			isOld[code] = v.flows || oldFlowing >= oldEnded
		case v.age >= max(start-scrapeGap, 0) && v.flows:
			// It came with the explosion's first, but looks different or has outlasted them.
			isOld[code] = !isAlike(code) || newEnded > newFlowing && v.age > d.at.silenceLag()+slice
		}
	}
	return isOld, start
}

// firstAge returns the age of an explosion's first value. That differs from the age of its growth if
// healthy values came just before, or if it began slowly with values of a form that is new to the label.
func firstAge(values []value, age int, hasForm bool, isAlike func(code int) bool) int {
	var hasBirth [cardinality.MaxAge + 1]bool
	for code, v := range values {
		if v.age >= 0 && !hasBirth[v.age] {
			hasBirth[v.age] = isAlike(code)
		}
	}
	oldest, beyond := age, min(age+slice, cardinality.MaxAge)
	isNewForm := hasForm && !slices.Contains(hasBirth[beyond:], true)
	if isNewForm {
		oldest = beyond
	}
	var ages []int
	for at, born := range hasBirth[:oldest+1] {
		if born {
			ages = append(ages, at)
		}
	}
	if len(ages) == 0 {
		return -1
	}
	// What came before a pause that is out of character is a step of its own.
	usual := usualPause(slices.DeleteFunc(slices.Clone(ages), func(at int) bool { return at > age }))
	if isNewForm {
		usual = max(usual, scrapeGap-2) // one target may have begun a scrape before the others
	}
	for i := 1; i < len(ages); i++ {
		if ages[i]-ages[i-1]-1 > usual+1 && ages[i] >= min(age, ages[len(ages)-1])-slice {
			return ages[i-1]
		}
	}
	return ages[len(ages)-1]
}

// forms holds the few forms that nearly all of an explosion's values have, and is nil if there are none.
// A form is a value without its numbers: "/item/0" for "/item/8f31".
type forms map[string]bool

var number = regexp.MustCompile(`[[:xdigit:]]*[0-9][[:xdigit:]]*|[[:xdigit:]]{8,}|\b[[:xdigit:]]{4,}\b`)

func (f forms) fits(text string) bool { return f == nil || f[number.ReplaceAllString(text, "0")] }

func formsOf(texts []string) forms {
	const enough = 200
	counts, all := map[string]int{}, min(len(texts), enough)
	for _, text := range texts[:all] {
		counts[number.ReplaceAllString(text, "0")]++
	}
	common, covered := forms{}, 0
	for form, n := range counts {
		if n >= max(all/50, minGained) {
			common[form], covered = true, covered+n
		}
	}
	if covered*10 <= all*9 {
		return nil
	}
	return common
}

// combinations estimates how many combinations of values some labels have, among the series that rows stand for.
func (d *diagnosis) combinations(names []string, rows []int) (n int) {
	weights, key := map[uint32]int{}, d.keyOf(names)
	for _, i := range rows {
		if _, isMet := weights[key(i)]; isMet {
			weights[key(i)] = 1
		} else {
			weights[key(i)] = d.sample.Series[i].Weight
		}
	}
	for _, weight := range weights {
		n += weight
	}
	return n
}

// keyOf returns a function that tells series apart by the values of some labels.
func (d *diagnosis) keyOf(names []string) func(i int) uint32 {
	labels := slices.DeleteFunc(slices.Clone(d.sample.Labels), func(l cardinality.SampledLabel) bool { return !slices.Contains(names, l.Name) })
	return func(i int) (key uint32) {
		for n := range labels {
			key += labels[n].Terms[labels[n].Codes[i]]
		}
		return key
	}
}

func rowsOf(marked []bool) (rows []int) {
	for i, is := range marked {
		if is {
			rows = append(rows, i)
		}
	}
	return rows
}
