package main

import (
	"strings"
	"testing"
)

func inFolderWithQueries(t *testing.T) {
	inFolderWith(t, map[string]string{
		"scrape.txt": "# TYPE faults counter\nfaults{cpu=\"0\"} 1\nfaults{cpu=\"1\"} 1\nunread 1\nbroken{a=\"1\"} 1\nbroken{a=\"2\"} 1\n",
		"board.json": `{"title": "Nodes", "panels": [
			{"title": "Faults", "targets": [{"expr": "sum(rate(faults{job=\"node\"}[$__rate_interval]))"}]},
			{"title": "Typo\u001b[31m", "targets": [{"expr": "sum(broken\u001b[2J"}]}]}`,
		"empty.json":  `{"panels": []}`,
		"breaks.yaml": "rewrites: [{name: no-job, match: faults, drop_labels: [job]}]",
		"tries.yaml":  "rewrites: [{name: no-job, match: faults, drop_labels: [job], dry_run: true}]",
	})
}

func TestRecommendFromAScrape(t *testing.T) {
	inFolderWithQueries(t)
	o := runInProcess(t, "", "recommend", "--queries=board.json", "--label=job=node", "scrape.txt")
	o.expect(t, 0, "keep_labels: [cluster, job]", "as: counter", "match: unread", "Saves 2 of 5 series", `panel "Typo`)
	if strings.Contains(o.stdout, "broken") {
		t.Errorf("a query that doesn't parse may read broken, and yet:\n%s", o.stdout)
	}
	runInProcess(t, "", "recommend", "--queries=board.json", "-o", "json", "scrape.txt").expect(t, 0, `"series_saved": 2`, "--label=job=NAME")
	runInProcess(t, "unread 1\n", "recommend", "--queries=board.json", "--dry-run", "--tenant=a", "-").expect(t, 0, "dry_run: true", "tenants: [a]")
}

func TestRecommendGivesNoAdviceAfterAMistake(t *testing.T) {
	inFolderWithQueries(t)
	for _, c := range []struct {
		args, want string
		code       int
	}{
		{"--queries=board.json --queries=empty.json scrape.txt", "empty.json: holds no PromQL queries", 1},
		{"--queries=board.json board.json", "board.json:1: expected", 1},
		{"scrape.txt", "give --queries", 2},
		{"--queries=board.json --url=http://127.0.0.1:1 scrape.txt", "not both", 2},
		{"--queries=board.json --keep={ scrape.txt", "not a selector", 2},
	} {
		o := runInProcess(t, "", append([]string{"recommend"}, strings.Fields(c.args)...)...)
		if o.expect(t, c.code, c.want); o.stdout != "" {
			t.Errorf("%s printed %q", c.args, o.stdout)
		}
	}
}

func TestCheckNamesTheQueryThatARuleBreaks(t *testing.T) {
	inFolderWithQueries(t)
	runInProcess(t, "", "check", "--queries=board.json", "breaks.yaml").
		expect(t, 1, `board.json: panel "Faults" of dashboard "Nodes": the rule "no-job" removes or changes the label job of faults`, "change 1 of 2 queries")
	runInProcess(t, "", "check", "--queries=board.json", "tries.yaml").expect(t, 0, `warning: panel "Faults"`, "tries.yaml: OK")
	runInProcess(t, "", "check", "--queries=empty.json", "tries.yaml").expect(t, 1, "holds no PromQL queries")
}
