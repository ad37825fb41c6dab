package teams

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/cardguard/cardguard/internal/cli/terminal"
)

// Price is what a thousand forwarded series cost in a month. The zero Price is none.
type Price struct {
	text string
	// before and after are the currency, on the side where it was written.
	before, after string
	amount        float64
}

var priceSyntax = regexp.MustCompile(`^([\p{L}\p{Sc}]{0,4}\s?)(\d{1,3}(?:,\d{3})+\.\d+|\d{1,9}(?:\.\d+|,\d\d?)?)(\s?[\p{L}\p{Sc}]{0,4})$`)

// Set reads a price such as $6.50, 6,50 € or 6.5.
func (p *Price) Set(text string) error {
	text = strings.TrimSpace(text)
	parts := priceSyntax.FindStringSubmatch(text)
	if parts == nil || parts[1] != "" && parts[3] != "" {
		// Unquoted, a shell makes .50 of $6.50.
		return fmt.Errorf(`%q is not a price, such as '$6.50' or '6.50 EUR'; in a shell, put single quotes around a $`, text)
	}
	number := strings.Replace(parts[2], ",", ".", 1)
	if strings.Contains(parts[2], ".") {
		number = strings.ReplaceAll(parts[2], ",", "")
	}
	amount, err := strconv.ParseFloat(number, 64)
	*p = Price{text: text, before: parts[1], after: parts[3], amount: amount}
	return err
}

// String returns the price as it was written.
func (p Price) String() string { return p.text }

// IsSet reports whether there is a price.
func (p Price) IsSet() bool { return p.text != "" }

// Cost returns what series cost in a month.
func (p Price) Cost(series int) float64 { return math.Round(p.amount*float64(series)*10) / 1e4 }

// Money writes what series cost in a month, or "" if there is no price.
func (p Price) Money(series int) string {
	if !p.IsSet() {
		return ""
	}
	cents := int(math.Round(p.Cost(series) * 100))
	return fmt.Sprintf("%s%s.%02d%s", p.before, terminal.Count(cents/100), cents%100, p.after)
}
