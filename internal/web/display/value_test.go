package display

import (
	"strings"
	"testing"
)

func TestValuesAreToldApart(t *testing.T) {
	long := strings.Repeat("x", 300)
	seen := map[string]string{}
	for _, value := range []string{
		"a b", "a  b", "a   b", " a b", "a b ", "a\u00a0b", "a\u2003b", "a\tb", `a\tb`, "a␣␣b", "ab", "a\u200db", "a\u200bb", "a\ufe0fb", "a\u3164b",
		long + "1", long + "2", long + "1" + long, long + "2" + long,
	} {
		// A browser shows a run of spaces as one, and none at the ends.
		shown := strings.Join(strings.Fields(Value(value)), " ")
		if other, alike := seen[shown]; alike || len(shown) > 250 || strings.ContainsAny(shown, "\u200d\u200b\ufe0f\u3164") {
			t.Errorf("%q is shown as %q, like %q", value, shown, other)
		}
		seen[shown] = value
	}
}

func TestWritingStaysReadable(t *testing.T) {
	for _, value := range []string{"می\u200cخواهم", "مرحبا بالعالم", "👩\u200d👩\u200d👧", "❤\ufe0f\u200d🔥", "🧑🏽\u200d💻", "1\ufe0f\u20e3", "क्\u200dष", `C:\Users`, "crème brûlée"} {
		if got := Value(value); got != value {
			t.Errorf("%q is shown as %q", value, got)
		}
	}
	if got := Prose(`<b> where a="مرحبا بالعالم", 12 series`); got != `&lt;b&gt; where a=&#34;<bdi>مرحبا بالعالم</bdi>&#34;, 12 series` {
		t.Errorf("the sentence is %s", got)
	}
}
