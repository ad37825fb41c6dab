package findings

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cardguard/cardguard/cardinality"
	"github.com/cardguard/cardguard/heavyhitters"
	"github.com/cardguard/cardguard/internal/suggest"
	"github.com/cardguard/cardguard/series"
)

const (
	separators = "_:."
	numericID  = "[0-9]+"
	// minNames is how many new names must share a stem.
	minNames = 6
)

var leadingNumber = regexp.MustCompile("^[" + separators + "]" + numericID + "([" + separators + "]|$)")

// idForms has the narrowest first. One that took any word would also take the names of healthy metrics.
var idForms = []string{numericID, "[0-9a-fA-F]{4,}", "[^" + separators + "]*[0-9][^" + separators + "]*"}

func allMatch(form string, texts []string) bool {
	whole := regexp.MustCompile("^" + form + "$")
	return !slices.ContainsFunc(texts, func(text string) bool { return !whole.MatchString(text) })
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// prefixes returns where an id might begin in a name, shortest first: after a
// separator, or at the number that ends a word. No prefix goes past a bare number within the name.
func prefixes(name string) (found []string) {
	const most = 12
	for start := 0; start < len(name) && len(found) < most; {
		length := strings.IndexAny(name[start:], separators)
		word := name[start:]
		if length >= 0 {
			word = word[:length]
		}
		letters := strings.TrimRight(word, "0123456789")
		if letters != word && letters != "" {
			found = append(found, name[:start+len(letters)])
		}
		isID := start > 0 && isNumber(word)
		if start += length + 1; length < 0 || isID || start == len(name) {
			break
		}
		found = append(found, name[:start])
	}
	return found
}

// byStem groups new names by the longest prefix that keeps gaining a good share of them.
func byStem(names []cardinality.Name) map[string][]string {
	type prefix struct{ names, youngest, oldest int }
	top := heavyhitters.NewTopK(128, heavyhitters.Accuracy{Epsilon: 0.001, Delta: 0.05}, 0)
	for _, n := range names {
		for _, p := range prefixes(n.Name) {
			top.Add(p, 1)
		}
	}
	common := map[string]*prefix{}
	for _, item := range top.Top() {
		common[item.Key] = &prefix{youngest: cardinality.MaxAge}
	}
	for _, n := range names {
		for _, text := range prefixes(n.Name) {
			if p := common[text]; p != nil {
				*p = prefix{p.names + 1, min(p.youngest, n.Age), max(p.oldest, n.Age)}
			}
		}
	}
	groups := map[string][]string{}
	for _, n := range names {
		stem, above := "", 0
		for _, text := range prefixes(n.Name) {
			p := common[text]
			if p == nil || p.names < max(minNames, above/4) || p.oldest-p.youngest <= scrapeGap {
				break
			}
			stem, above = text, p.names
		}
		groups[stem] = append(groups[stem], n.Name)
	}
	return groups
}

// shapeOf returns what names have before their id, and an expression for the id
// and, as its one group, for what follows. Both are empty if they share nothing.
func shapeOf(names []string) (stem, rest string) {
	for _, p := range prefixes(names[0]) {
		if !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(prefixes(name), p) }) {
			stem = p
		}
	}
	const mostWords, mostTails = 6, 200
	for words := 1; words <= mostWords; words++ {
		ids, tails := splitNames(names, len(stem), words)
		if ids == nil {
			break
		}
		if len(tails) > min(max(len(names)/3, 1), mostTails) || stem == "" && tails[0] == "" {
			continue
		}
		// A number that follows, such as the rest of an address, belongs to the id even if it has hardly varied.
		if !slices.ContainsFunc(tails, func(tail string) bool { return !leadingNumber.MatchString(tail) }) {
			continue
		}
		word := "[^" + separators + "]+"
		id := word + strings.Repeat("["+separators+"]"+word, words-1)
		if i := slices.IndexFunc(idForms, func(form string) bool { return allMatch(form, ids) }); i >= 0 {
			id = idForms[i]
		}
		if stem == "" {
			return stem, id + "(" + suggest.AnyOf(tails) + ")"
		}
		return stem, id + "([" + separators + "].*)?"
	}
	if stem == "" {
		return "", ""
	}
	return stem, ".+?(_total" + strings.Join(series.NamesOfParts(""), "|") + ")?"
}

// splitNames takes the first words after a stem for the id. It returns every id
// and the distinct tails, or nil if a name is too short.
func splitNames(names []string, stem, words int) (ids, tails []string) {
	for _, name := range names {
		end := stem - 1
		for range words {
			if end >= len(name) {
				return nil, nil
			}
			length := strings.IndexAny(name[end+1:], separators)
			if end += length + 1; length < 0 {
				end = len(name)
			}
		}
		ids, tails = append(ids, name[stem:end]), append(tails, name[end:])
	}
	return ids, union(tails, nil)
}

func compileShape(stem, rest string) (*regexp.Regexp, error) {
	return regexp.Compile("^(?s:" + regexp.QuoteMeta(stem) + rest + ")$")
}
