package shapes

import (
	"slices"
	"testing"
)

const withDrops = "autopilot: {allow_drops: true}"

func TestMergedNamesStayApartFromAMetricOfThatName(t *testing.T) {
	tr := begin(t, plain, withDrops, func(s *scene) {
		s.outside("task_runs_total", "job", "etl")
		s.outside("other_total", "job", "etl")
		for i := range min(s.kept(3000), 3000) {
			s.inside("task_runs_"+num(1000+i)+"_total", "job", "etl")
		}
	})
	tr.tap.open = true
	tr.play(0.6)
	if got, want := tr.valueNow(`task_runs_total{cardguard_merged=""}`), tr.valueNow("other_total"); got != want {
		t.Errorf("the healthy metric is %v, want %v", got, want)
	}
	if got := tr.valueNow(`count({__name__=~"task_runs.*"})`); got != 2 {
		t.Errorf("%v series are stored, want the healthy and the merged one", got)
	}
	// The sources count once, though they have had two names within the window.
	if got, want := tr.only().SeriesNow, min(tr.kept(3000), 3000); got < want*85/100 || got > want*105/100 {
		t.Errorf("the finding has %d series, want about %d", got, want)
	}
}

func TestARuleForNamesSparesLaterMetricsOfOtherTeamsAndForms(t *testing.T) {
	var hasLater bool
	tr := begin(t, plain, withDrops, func(s *scene) {
		for i := range s.kept(3000) {
			s.inside("http_"+hex(i)+"_total", "job", "etl", "namespace", "a")
		}
		if hasLater {
			s.outside("http_errors_total", "job", "etl", "namespace", "a")
			s.outside("http_5003_total", "job", "web", "namespace", "pay")
		}
	})
	tr.play(0.3)
	hasLater, tr.tap.open = true, true
	tr.play(0.4)
	if got := tr.valueNow(`count({__name__=~"http_(errors|5003)_total"})`); got != 2 {
		t.Errorf("%v of the later metrics are stored, want 2, under\n%s", got, tr.only().AutopilotRule)
	}
}

func TestEachTeamsFloodOfNamesIsItsOwnFinding(t *testing.T) {
	var secondSince float64
	tr := begin(t, plain, withDrops, func(s *scene) {
		for i := range min(s.kept(3000), 2000) {
			s.inside("task_runs_"+num(100_000+i)+"_total", "job", "etl", "namespace", "a")
		}
		for i := 0; secondSince > 0 && i < int((s.age-secondSince)*3000); i++ {
			s.inside("task_runs_"+num(200_000+i)+"_total", "job", "etl", "namespace", "b")
		}
	})
	tr.play(0.4)
	secondSince = tr.age
	tr.play(0.9)
	tr.tap.open = true
	var teams []string
	for _, f := range tr.play(0.4) {
		if teams = append(teams, *f.Team); *f.Team == "a" && (f.SeriesNow < 1800 || f.SeriesNow > 2200) {
			t.Errorf("the first finding has %d series, want about 2,000", f.SeriesNow)
		}
	}
	if slices.Sort(teams); !slices.Equal(teams, []string{"a", "b"}) {
		t.Errorf("the findings are those of %v", teams)
	}
	if got := tr.valueNow(`count({__name__=~"task_runs.*"})`); got != 2 {
		t.Errorf("%v series are stored, want one for each team", got)
	}
}
