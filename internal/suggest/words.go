package suggest

import (
	"fmt"
	"strconv"
	"strings"
)

// InWords lists names for a sentence. It quotes those that hold control characters
// or the like, and cuts a long list short.
func InWords(names []string) string {
	const spelledOut = 3
	var shown []string
	for _, name := range names[:min(len(names), spelledOut)] {
		if quoted := strconv.Quote(name); quoted != `"`+name+`"` {
			name = quoted
		}
		shown = append(shown, name)
	}
	if len(names) > spelledOut {
		shown = []string{shown[0], fmt.Sprint(len(names)-1, " others")}
	}
	return And(shown)
}

// And joins phrases, the last with "and".
func And(phrases []string) string {
	last := len(phrases) - 1
	if last <= 0 {
		return strings.Join(phrases, "")
	}
	return strings.Join(phrases[:last], ", ") + " and " + phrases[last]
}
