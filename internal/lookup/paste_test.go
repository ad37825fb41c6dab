package lookup

import (
	"strings"
	"testing"
)

const wanted = `http_total{job="a b",path="/{x} \"y\""}`

var pastes = []string{
	wanted,
	"\ufeff  " + wanted + "\r\n",
	`http_total{instance="",job="a b",path="/{x} \"y\""} 1027 1395066363000`,
	"# HELP http_total Of {all} paths.\r\n# TYPE http_total counter\r\n" + wanted + " 1.5e+06\r\nhttp_total{job=\"b\"} 2\r\n",
	"# TYPE http_total untyped " + wanted + " NaN 1395066363000",
	"# HELP http_total Of {all} paths. # TYPE http_total counter " + wanted + " -3",
	wanted + ` 8 # {trace_id="f"} 1`,
	`http_total{job="a b", path="/{x} \"y\""}` + "\t1,024",
	wanted + " => 12 @[1700000000.123]",
	wanted + "\n+Inf",
	"| `" + wanted + "`",
	"| " + wanted + " | 3.5 K |",
	"'" + wanted + "'",
	`http_total{job=“a b”,` + "\u00a0" + `path="/{x} \"y\""}`,
	`{__name__="http_total", job="a b", path="/{x} \"y\""} 4`,
	`{"http_total",job="a b",path="/{x} \"y\""} 4`,
	`{"__name__": "http_total", "job": "a b", "path": "/{x} \"y\""}`,
	`{"metric": {"__name__": "http_total", "job": "a b", "path": "/{x} \"y\""}, "value": [1, "4"]}`,
}

func TestReadsWhatPeoplePaste(t *testing.T) {
	for _, pasted := range pastes {
		if ls, err := Parse(pasted); err != nil || ls.String() != wanted {
			t.Errorf("%q is read as %s, %v", pasted, ls, err)
		}
	}
	if ls, err := Parse("up 1"); err != nil || ls.String() != "up" {
		t.Errorf("a line without labels is read as %s, %v", ls, err)
	}
}

func TestSaysWhatIsNoSeries(t *testing.T) {
	for pasted, cause := range map[string]string{
		`up{job=~"a.*"} 1`:                   "selects many series",
		`{job="a"} 1`:                        "no metric name",
		`up{job="a"`:                         "not a series",
		`rate(up{job="a"}[5m])`:              "not a series",
		`up{job="a"} / down{job="a"}`:        "not a series",
		`where is it`:                        "not a series",
		strings.Repeat("a", maxPasteBytes+1): "over the limit",
	} {
		if ls, err := Parse(pasted); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q is read as %s, %v", pasted, ls, err)
		}
	}
}

// What is read can be written and read again.
func FuzzParse(f *testing.F) {
	for _, pasted := range pastes {
		f.Add(pasted)
	}
	f.Fuzz(func(t *testing.T, pasted string) {
		ls, err := Parse(pasted)
		if err != nil {
			return
		}
		if again, err := Parse(ls.String() + " 1"); err != nil || again.String() != ls.String() {
			t.Errorf("%q is read as %s, and that as %s, %v", pasted, ls, again, err)
		}
	})
}
