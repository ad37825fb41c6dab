package teams

import (
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/internal/memory"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/window"
	"github.com/cardguard/cardguard/series"
)

var hasher = series.NewHasher(1)

func labelsOf(team string, n int) series.Labels {
	return series.FromStrings("__name__", fmt.Sprint("m", n%2), "namespace", team, "pod", fmt.Sprint(n/100), "path", fmt.Sprint(n%100))
}

// refuse offers a team's series from one number up to another.
func refuse(l *LeftOut, team string, from, to int) {
	notes := l.Notes()
	defer notes.Done()
	for n := from; n < to; n++ {
		ls := labelsOf(team, n)
		if id := hasher.ID(ls); notes.Add(id, Cause{Team: team, Metric: ls.Metric(), Rule: "cap", Refused: true}) {
			notes.Example(id, ls)
		}
	}
}

func newLeftOut(limit int64) *LeftOut {
	return NewLeftOut(memory.NewBudget(limit).NewAccount(memory.Cache))
}

func advance(l *LeftOut, tick uint64, isAdmitted func(series.ID) bool) {
	l.MoveTo(tick)
	l.Prune(isAdmitted)
}

func never(series.ID) bool { return false }

func wantAbout(t *testing.T, what string, got, want int, tolerance float64) {
	t.Helper()
	if math.Abs(float64(got-want)) > tolerance*float64(want) {
		t.Errorf("%s is %d, want %d", what, got, want)
	}
}

func TestCountsAreExactForFewAndCloseForMany(t *testing.T) {
	l := newLeftOut(1 << 30)
	for range 2 {
		refuse(l, "few", 0, maxSample)
		refuse(l, "many", 0, 150_000)
	}
	counts := l.ByTeam(nil)
	wantAbout(t, "few", counts["few"].Refused, maxSample, 0)
	wantAbout(t, "many", counts["many"].Refused, 150_000, 0.033)
	byMetric, examples := l.OfTeam("many")
	wantAbout(t, "a metric", byMetric["m1"].Refused, 75_000, 0.05)
	if text := fmt.Sprint(examples); len(examples) != maxExamples || !strings.Contains(text, `m1{namespace="many"`) || examples[0].Rule != "cap" {
		t.Errorf("the examples are %s", text)
	}
}

func TestASeriesThatIsAdmittedOrSilentIsNoLongerRefused(t *testing.T) {
	l, admitted := newLeftOut(1<<30), map[series.ID]bool{}
	refuse(l, "a", 0, 900)
	for n := range 600 {
		admitted[hasher.ID(labelsOf("a", n))] = true
	}
	advance(l, 1, func(id series.ID) bool { return admitted[id] })
	_, examples := l.OfTeam("a")
	wantAbout(t, "once admitted", l.ByTeam(nil)["a"].Refused+len(examples), 300, 0)

	advance(l, window.TicksPerWindow, never)
	wantAbout(t, "after a window", l.ByTeam(nil)["a"].Refused, 300, 0)
	if advance(l, window.TicksPerWindow+window.TicksPerSlice, never); len(l.ByTeam(nil)) > 0 || l.account.Used() != 0 {
		t.Errorf("%v is left, in %d bytes", l.ByTeam(nil), l.account.Used())
	}
}

func TestTheCountIsExactAgainWhenAFloodHasExpired(t *testing.T) {
	l := newLeftOut(1 << 30)
	refuse(l, "a", 1000, 200_000)
	for slice := range uint64(7) {
		advance(l, slice*window.TicksPerSlice, never)
		refuse(l, "a", 0, 137)
	}
	wantAbout(t, "the rest", l.ByTeam(nil)["a"].Refused, 137, 0)
}

func TestAFloodOfTeamsStaysWithinItsMemory(t *testing.T) {
	const limit = 16 << 20
	l := newLeftOut(limit)
	for i := range 60_000 {
		refuse(l, fmt.Sprint("user-", i), 0, 2)
	}
	sum := 0
	for _, c := range l.ByTeam(nil) {
		sum += c.Refused
	}
	if l.account.Used() > limit*4/5 || l.ByTeam(nil)[Overflow].Refused == 0 {
		t.Errorf("it holds %d bytes", l.account.Used())
	}
	wantAbout(t, "the sum", sum, 120_000, 0.1)
}

func TestGuardsAddUpWhatEachRefused(t *testing.T) {
	a, b := newLeftOut(1<<30), newLeftOut(1<<30)
	refuse(a, "t", 0, 3000)
	refuse(b, "t", 2000, 60_000)
	refuse(b, "secret", 0, 10)
	var saved [][]byte
	b.Save(func(data []byte) { saved = append(saved, []byte(string(data))) })
	for _, data := range append(saved, saved...) {
		if err := a.Merge(data, false); err != nil {
			t.Fatal(err)
		}
	}
	counts := a.ByTeam(nil)
	wantAbout(t, "the union", counts["t"].Refused, 60_000, 0.033)
	if _, examples := a.OfTeam("secret"); counts[""].Refused != 10 || len(examples) > 0 {
		t.Errorf("values came along: %v, %v", counts, examples)
	}

	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		damaged := []byte(string(saved[0][:random.IntN(200)+1]))
		damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		if err := newLeftOut(1<<30).Merge(damaged, true); err == nil && len(damaged) < 13 {
			t.Errorf("%x is taken for a record", damaged)
		}
	}
}

func TestTheTeamOfADroppedSeriesIsNamedOnlyByOthers(t *testing.T) {
	l := newLeftOut(1 << 30)
	notes := l.Notes()
	notes.Add(1, Cause{Team: "secret"})
	notes.Add(2, Cause{})
	notes.Add(2, Cause{Team: "known"})
	notes.Done()
	refuse(l, "forgotten", 0, 3)
	l.ForgetValues()
	if got := fmt.Sprint(l.ByTeam([]string{"known"})); got != "map[:{1 3} known:{1 0}]" {
		t.Errorf("the counts are %s", got)
	}
}

func TestPrice(t *testing.T) {
	for text, want := range map[string]string{
		"$6.50": "$1,300.65", " 6.5 ": "1,300.65", "6,50 €": "1,300.65 €", "EUR 6.50": "EUR 1,300.65", "£8": "£1,600.80", "¥1,000.0": "¥200,100.00",
		".50": "", "": "", "-3": "", "1,000": "", "$6.50€": "", "NaN": "", "<b>6": "",
	} {
		var p Price
		if err := p.Set(text); (err != nil) != (want == "") || p.Money(200_100) != want {
			t.Errorf("at %q, 200,100 series cost %q, %v; want %q", text, p.Money(200_100), err, want)
		}
	}
}

func TestNamesInCSVStayText(t *testing.T) {
	for name, want := range map[string]string{
		"checkout": "checkout", "": "", "équipe": "équipe", "a,\"b\"\n;=1": "a,\"b\"\n;=1",
		"=cmd|' /c calc'!A0": "'=cmd|' /c calc'!A0", "+1": "'+1", "-x": "'-x", "@a": "'@a", "\t=1": "'\t=1", " =1": "' =1", "007": "'007", "TRUE": "'TRUE",
		"jan-5": "'jan-5", "March1": "'March1", "market-1": "market-1",
	} {
		rows, err := csv.NewReader(strings.NewReader(string(CSV([]report.Team{{Team: name, ForwardedSeries: 3000}}, Price{text: "2", amount: 2})))).ReadAll()
		if err != nil || len(rows) != 2 || rows[1][0] != want || rows[1][6] != "6.00" {
			t.Errorf("%q gives %q, %v", name, rows, err)
		}
	}
}
