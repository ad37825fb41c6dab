package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/load"
	"github.com/cardguard/cardguard/internal/report"
	"github.com/cardguard/cardguard/internal/usage"
	"github.com/cardguard/cardguard/policy"
	"github.com/cardguard/cardguard/series"
)

// asKubePrometheus gives jobs the names that kube-prometheus's queries expect.
func asKubePrometheus(jobs []fleet.Job) []fleet.Job {
	jobs = slices.Clone(jobs)
	for i, job := range jobs {
		if jobs[i].Name = strings.Replace(job.Name, "kube-apiserver", "apiserver", 1); job.Name != fleet.CAdvisor {
			continue
		}
		jobs[i] = fleet.Job{Name: fleet.Kubelet}
		for _, e := range job.Exposed {
			e.Labels = append(slices.Clip(e.Labels), series.Label{Name: "metrics_path", Value: "/metrics/cadvisor"})
			jobs[i].Exposed = append(jobs[i].Exposed, e)
		}
	}
	return jobs
}

// writeQueries makes n different queries that read a third of the metrics, and returns their file.
func (b *bench) writeQueries(jobs []fleet.Job, n int) (string, error) {
	var lines []series.Labels
	for _, job := range jobs {
		for _, e := range job.Exposed {
			if len(e.Labels.Metric())%3 == 0 {
				lines = append(lines, e.Labels)
			}
		}
	}
	var text strings.Builder
	for i := range n {
		ls := lines[i*7919%len(lines)]
		metric, label := ls.Metric(), ls[len(ls)-1]
		selected := fmt.Sprintf(`%s{cluster="$cluster",job!="job-%d"}`, metric, i)
		if i%2 == 0 && label.Name != series.NameLabel {
			selected = fmt.Sprintf(`%s{%s=%q,job!="job-%d"}`, metric, label.Name, label.Value, i)
		}
		if series.PartOf(ls).Kind != series.NotAPart || strings.HasSuffix(metric, "_total") {
			selected = "rate(" + selected + "[$__rate_interval])"
		}
		fmt.Fprintf(&text, "%s by (cluster, le, %s) (%s)\n", [...]string{"sum", "sum", "sum", "avg"}[len(metric)%4], label.Name, selected)
	}
	path := filepath.Join(b.dir, "queries.txt")
	return path, os.WriteFile(path, []byte(text.String()), 0o644)
}

func (b *bench) recommend(ctx context.Context, args ...string) (advice report.Recommendations, rules *policy.Rules, err error) {
	var answer struct{ Data report.Recommendations }
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, b.cardguard, append([]string{"recommend", "--output=json"}, args...)...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &answer)
	}
	if err != nil {
		return advice, nil, fmt.Errorf("cardguard recommend: %w: %s", err, &stderr)
	}
	rules, err = policy.Parse(policy.File{Name: "recommended", Content: []byte(answer.Data.Rules)})
	return answer.Data, rules, err
}

// outcome counts what rules leave of a fleet: the series that they don't touch, and those that they rewrite others to.
func outcome(f *fleet.Fleet, rules *policy.Rules) (untouched, rewritten int) {
	planner, hasher, outputs := rules.For(""), series.NewHasher(0), map[series.ID]bool{}
	var s fleet.Series
	var plan policy.Plan
	for i := range f.Len() {
		s = f.Series(s.Labels, i)
		if planner.Plan(s.Labels, &plan); plan.DroppedBy == nil && len(plan.Rewrites) == 0 {
			untouched++
		} else if plan.DroppedBy == nil {
			outputs[hasher.ID(plan.Labels)] = true
		}
	}
	return untouched, len(outputs)
}

// recommended enforces the rules for the corpus's folder "queries", or for made-up queries if it has none.
func recommended(ctx context.Context, b *bench) error {
	jobs := asKubePrometheus(b.jobs)
	queries := filepath.Join(b.corpus, "queries")
	if _, err := os.Stat(queries); err != nil || b.corpus == "" {
		if queries, err = b.writeQueries(jobs, 500); err != nil {
			return err
		}
	}
	var body strings.Builder
	cluster := fleet.New(jobs, 1)
	for i := range cluster.Len() {
		fmt.Fprintln(&body, cluster.Series(nil, i).Labels, 1)
	}
	scrape, relabelling := filepath.Join(b.dir, "cluster.prom"), filepath.Join(b.dir, "relabelling.json")
	if err := os.WriteFile(scrape, []byte(body.String()), 0o644); err != nil {
		return err
	}
	advice, rules, err := b.recommend(ctx, "--queries="+queries, scrape)
	if err != nil {
		return err
	}
	w := b.workload(recipe{name: "recommended", jobs: jobs})
	untouched, merged := outcome(w.fleet, rules)
	ours := trial{name: "recommended", workload: w, proxy: guardWith(advice.Rules), want: delivery{
		least: load.Delivered{Plain: untouched + merged*7/10}, most: load.Delivered{Plain: untouched + merged*13/10},
	}}

	// vmagent flushes by the wall clock. It needs about this interval for a scrape.
	steps, aggregations := forVMAgent(rules, max(1, w.fleet.Len()/990_000))
	if err := os.WriteFile(relabelling, steps, 0o644); err != nil {
		return err
	}
	theirs := trial{name: "recommended-vmagent", workload: w, proxy: proxy{
		program: vmagent, title: "vmagent, the nearest relabelling and aggregation", rules: string(aggregations),
		args: []string{"-remoteWrite.relabelConfig=" + relabelling, "-remoteWrite.streamAggr.config=" + rulesFile},
	}, want: delivery{least: load.Delivered{Plain: untouched * 8 / 10}, most: load.Delivered{Plain: 2 * (untouched + merged)}}}
	return b.compareAboveFloor(ctx, fmt.Sprintf("%d recommended rules, enforced", len(advice.Proposals)), ours, theirs, timesFaster(2, 0),
		floorRules, floorMerging(w))
}

// forVMAgent returns the same drops in four steps. Its aggregations have no exceptions, so each metric gets one, with all the labels that a rule keeps.
func forVMAgent(rules *policy.Rules, seconds int) (relabelling, aggregation []byte) {
	type step struct {
		If           []string `json:"if,omitempty"`
		Action       string   `json:"action"`
		SourceLabels []string `json:"source_labels,omitempty"`
		Regex        string   `json:"regex,omitempty"`
		TargetLabel  string   `json:"target_label,omitempty"`
		Replacement  string   `json:"replacement,omitempty"`
	}
	var unread, partlyRead, read []string
	kept := map[string]usage.LabelSet{}
	for _, rule := range rules.All() {
		spec := rule.Spec()
		names, _ := usage.Selector(spec.Match).Values(series.NameLabel)
		switch {
		case spec.Drop && len(spec.Except) == 0:
			unread = append(unread, names...)
		case spec.Drop:
			partlyRead = append(partlyRead, names...)
			for _, except := range spec.Except {
				read = append(read, usage.Selector(except).String())
			}
		case spec.KeepLabels != nil:
			kept[names[0]] = kept[names[0]].Union(usage.LabelsNamed(spec.KeepLabels...))
		default:
			kept[names[0]] = kept[names[0]].Union(usage.LabelsNamed(spec.DropLabels...).Complement())
		}
	}
	relabelling, _ = json.Marshal([]step{
		{Action: "drop", SourceLabels: []string{series.NameLabel}, Regex: strings.Join(append(unread, "none"), "|")},
		{If: append(read, "none"), Action: "replace", TargetLabel: "__read", Replacement: "yes"},
		{Action: "drop", SourceLabels: []string{series.NameLabel, "__read"}, Regex: "(" + strings.Join(partlyRead, "|") + ");"},
		{Action: "labeldrop", Regex: "__read"},
	})
	var aggregations []string
	for _, metric := range slices.Sorted(maps.Keys(kept)) {
		key := map[bool]string{false: "by", true: "without"}[kept[metric].AllBut]
		aggregations = append(aggregations, fmt.Sprintf("{match: %q, interval: %ds, %s: [%s], outputs: [total]}", metric, seconds, key, strings.Join(kept[metric].Names, ", ")))
	}
	return relabelling, []byte("[" + strings.Join(aggregations, ",\n") + "]")
}

const adviceQueries = 10_000

// advice times "recommend --url" against a guard that has no queries of its own, and holds the prediction against a count.
func (b *bench) advice(ctx context.Context, s *session, f *fleet.Fleet) ([]check, error) {
	queries, err := b.writeQueries(b.jobs, adviceQueries)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	predicted, rules, err := b.recommend(ctx, "--queries="+queries, "--url="+s.webURL)
	if err != nil {
		return nil, err
	}
	took := time.Since(start)
	untouched, merged := outcome(f, rules)
	saved := float64(f.Len() - untouched - merged)
	return []check{atMost("%.1f s", took.Seconds(), 5), atMost("the saving off by %.1f%%", 100*math.Abs(float64(predicted.SeriesSaved)/saved-1), 5)}, nil
}
