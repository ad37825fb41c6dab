package teams

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cardguard/cardguard/internal/report"
)

// Orders names what teams can be ranked by. The first is the usual one.
var Orders = []string{"series", "growth", "cost", "refused", "samples"}

// Sort ranks teams in one of the Orders, or for "" in the usual one.
func Sort(all []report.Team, order string) error {
	figure, ok := map[string]func(report.Team) float64{
		"series":  func(t report.Team) float64 { return float64(t.OfferedSeries) },
		"growth":  func(t report.Team) float64 { return float64(t.Growth) },
		"cost":    func(t report.Team) float64 { return float64(t.ForwardedSeries) },
		"refused": func(t report.Team) float64 { return float64(t.RefusedSeries) },
		"samples": func(t report.Team) float64 { return t.SamplesPerSecond },
	}[cmp.Or(order, Orders[0])]
	if !ok {
		return fmt.Errorf("sort is %.40q, but must be one of %s", order, strings.Join(Orders, ", "))
	}
	slices.SortFunc(all, func(a, b report.Team) int {
		if order := cmp.Or(cmp.Compare(figure(b), figure(a)), b.OfferedSeries-a.OfferedSeries); order != 0 {
			return order
		}
		return strings.Compare(a.Team, b.Team)
	})
	return nil
}

// Of returns the teams with their costs, if there is a price.
func (p Price) Of(all []report.Team) []report.Team {
	all = slices.Clone(all)
	for i := range all {
		if t := &all[i]; p.IsSet() {
			t.Cost, t.CostText = new(p.Cost(t.ForwardedSeries)), p.Money(t.ForwardedSeries)
		}
	}
	return all
}

// CSV writes teams for a spreadsheet.
func CSV(all []report.Team, price Price) []byte {
	out := []byte("team,offered_series,forwarded_series,refused_series,samples_per_second,growth")
	if price.IsSet() {
		out = append(out, ",cost"...)
	}
	for _, t := range all {
		out = fmt.Appendf(out, "\r\n%s,%d,%d,%d,%.2f,%d", textCell(t.Team), t.OfferedSeries, t.ForwardedSeries, t.RefusedSeries, t.SamplesPerSecond, t.Growth)
		if price.IsSet() {
			out = fmt.Appendf(out, ",%.2f", price.Cost(t.ForwardedSeries))
		}
	}
	return append(out, "\r\n"...)
}

// typedWords are the names that begin with a letter, and yet are no text to a spreadsheet.
var typedWords = regexp.MustCompile(`(?i)^(true|false|(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)[-/., ]*\d[-/., \d]*)$`)

// textCell puts an apostrophe before what a spreadsheet would take for a formula, a number
// or a date. It always quotes, since some spreadsheets split at semicolons too.
func textCell(name string) string {
	first, _ := utf8.DecodeRuneInString(name)
	if name != "" && !unicode.IsLetter(first) && first != '_' || typedWords.MatchString(name) {
		name = "'" + name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}
