package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// mistakes maps a file to the line and a part of the cause that it must be refused with.
var mistakes = map[string]string{
	"limit: []":                                                 `1: unknown key "limit" in a rules file; did you mean "limits"?`,
	"limits:\n- name: a\n  maxSeries: 1":                        `3: did you mean "max_series"?`,
	"limits:\n- name: a\n  banana: 1":                           `3: use one of name, by`,
	"limits:\n- name: a\n  max_series: 1\n  max_series: 2":      `4: given twice, first on line 3`,
	"limits: []\nlimits: []":                                    `2: given twice`,
	"- name: a":                                                 `1: a rules file must be a mapping`,
	"limits:\n  name: a":                                        `1: limits must be a list`,
	"limits:\n- max_series: 1":                                  `2: needs a name`,
	"limits:\n-\n":                                              `2: must be a mapping`,
	"limits:\n- {name: 'autopilot:x', max_series: 1}":           `2: kept for autopilot`,
	"limits:\n- {name: \"a\\e[2J\", max_series: 1}":             `2: one line`,
	"limits:\n- {name: a}":                                      `2: exactly one of max_series and max_values`,
	"limits:\n- {name: a, max_series: -1}":                      `2: whole number`,
	"limits:\n- {name: a, max_series: 10.000}":                  `2: whole number`,
	"limits:\n- {name: a, max_series: 010}":                     `2: whole number`,
	"limits:\n- {name: a, max_series: 1e99}":                    `2: whole number`,
	"limits:\n- name: a\n  max_series: 10,000":                  `3: whole number`,
	"limits:\n- name: a\n  max_series:":                         `3: has no value`,
	"limits:\n- {name: a, max_values: 1}":                       `2: needs labels`,
	"limits:\n- {name: a, labels: [x], max_series: 1}":          `2: goes with max_values`,
	"limits:\n- {name: a, max_series: 1, overflow: fold}":       `2: needs labels`,
	"limits:\n- {name: a, max_series: 1, overflow: flod}":       `2: did you mean "fold"?`,
	"limits:\n- {name: a, labels: [le], max_values: 1}":         `2: kept whole`,
	"limits:\n- {name: a, by: [quantile], max_series: 1}":       `2: kept whole`,
	"limits:\n- {name: a, match: '{le=\"1\"}'}":                 `2: kept whole`,
	"limits:\n- {name: a, by: [x, x], max_series: 1}":           `2: twice`,
	"limits:\n- {name: a, by: [''], max_series: 1}":             `2: empty label name`,
	"limits:\n- {name: a, by: [x], labels: [x], max_values: 1}": `2: both by and labels`,
	"limits:\n- {name: a, tenants: [], max_series: 1}":          `2: tenants is empty`,
	"limits:\n- {name: a, dry_run: maybe, max_series: 1}":       `2: true or false`,

	"limits:\n- name: a\n  max_series: 1\n  overrides:\n  - {match: m, max_series: 2}":     `5: only the labels in by`,
	"limits:\n- name: a\n  max_series: 1\n  overrides:\n  - {max_series: 2}":               `5: and match or tenants`,
	"limits:\n- name: a\n  max_series: 1\n  overrides:\n  - {tenants: [t], max_values: 2}": `5: unknown key "max_values"`,
	"rewrites: [{name: a, drop: true}]\n---\nlimits:\n- {name: a, max_series: 1}":          `4: already used at f:1`,

	"rewrites:\n- name: a\n  match:\n  drop: true":             `3: match has no value`,
	"rewrites:\n- name: a\n  match: ''\n  drop: true":          `3: not a selector`,
	"rewrites:\n- name: a\n  match: {job=\"a\"}\n  drop: true": `3: single quotes`,
	"rewrites:\n- name: a\n  match: '{a=~\"(\"}'":              `3: not a selector`,
	"rewrites:\n- name: a\n  match: !up down":                  `3: YAML tag`,
	"rewrites:\n- name: a\n  drop_labels: a, b":                `3: must be a list`,
	"rewrites:\n- {name: a, drop: false}":                      `2: exactly one of`,
	"rewrites:\n- {name: a, drop: true, drop_labels: [x]}":     `2: exactly one of`,
	"rewrites:\n- {name: a, drop_labels: [__name__]}":          `2: without __name__`,

	"rewrites:\n- name: a\n  relabel_configs:\n  - action: drop\n    regex: '('":    `5: regex: `,
	"rewrites:\n- name: a\n  relabel_configs:\n  - action: label_drop":              `4: did you mean "labeldrop"?`,
	"rewrites:\n- name: a\n  relabel_configs:\n  - sourceLabel: [a]":                `4: did you mean "source_labels"?`,
	"rewrites:\n- name: a\n  relabel_configs:\n  - source_labels: [a]":              `4: requires 'target_label'`,
	"rewrites:\n- name: a\n  relabel_configs:\n  - {action: labelkeep, regex: job}": `4: removes __name__`,

	"limits:\n- {name: a, by: [vmrange], max_series: 1}":                           `2: kept whole`,
	"limits:\n- {name: a, max_series: 1, rollouts: -1}":                            `2: whole number`,
	"limits:\n- {name: a, max_series: 1, expires: 31.12.2030}":                     `2: must be a date`,
	"limits:\n- {name: a, max_series: 1, expires: 2030-02-30}":                     `2: must be a date`,
	"limits:\n- {name: a, max_series: 1, overrides: [{max_series: 2, owner: x}]}":  `2: and match or tenants`,
	"rewrites:\n- {name: a, keep_labels: [x], drop_labels: [y]}":                   `2: exactly one of`,
	"rewrites:\n- {name: a, keep_labels: }":                                        `2: exactly one of`,
	"rewrites:\n- {name: a, relabel_configs: [{targetLabel: a, target_label: b}]}": `2: given twice`,

	"merges:\n- {match: a}":             `2: needs "match" and "as"`,
	"merges:\n- {match: a, as: avg}":    `2: use one of counter, sum, min, max`,
	"autopilot:":                        `1: autopilot: {}`,
	"autopilot: false":                  `1: leave it out`,
	"autopilot: {}\n---\nautopilot: {}": `3: already set at f:1`,

	"limits:\n  - name: a\n\tmax_series: 1\n\n":                    `3: not tabs`,
	"limits:\n  - name: a\n    by: [x]\n   max_series: 1\n# end\n": `4: not valid YAML`,
	"limits:\n- name: a\n  by: *none\n  max_series: 1\n":           `3: unknown anchor`,
	"limits:\n- name: a\n  match: caf\xe9 x\n  max_series: 1\n":    `3: UTF-8`,
	"limits:\n- name:\u00a0a\n  max_series: 1\n":                   `3: line 2 has a no-break space`,
	"```yaml\nlimits: []\n```\n":                                   "1: remove the lines of ```",
	"limits: &a\n- *a":                                             `2: its own anchor`,
}

func TestMistakesNameFileLineAndCause(t *testing.T) {
	for text, want := range mistakes {
		line, cause, _ := strings.Cut(want, ": ")
		_, err := Parse(File{Name: "f", Content: []byte(text)})
		if err == nil || !strings.HasPrefix(err.Error(), "f:"+line+": ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q\n got %v\nwant f:%s", text, err, want)
		}
	}
}

func TestOversizedFilesAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		bomb:                                "aliases expand",
		strings.Repeat("#", maxFileBytes+1): "larger than 4 MiB",
		strings.Repeat("[", 20_000):         "max depth",
	} {
		if _, err := Parse(File{Name: "f", Content: []byte(text)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

const plainFile = `rewrites:
  - name: r
    drop_labels: [id]
limits:
  - name: a
    by: [job]
    max_series: 1000000
    dry_run: true
  - name: b
    by: [job]
    max_series: 1000000
`

func TestSpellingsOfOneFileAgree(t *testing.T) {
	want := mustParse(t, plainFile).Digest()
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(plainFile, "\n", "\r\n"),
		"BOM":              "\ufeff" + plainFile,
		"blank lines":      "\n" + strings.ReplaceAll(plainFile, "\n", "  \n\n"),
		"no final newline": strings.TrimSpace(plainFile),
		"documents":        "---\n" + strings.Replace(plainFile, "limits:", "---\n# none\n---\nmerges:\nlimits:", 1) + "---\n",
		"exponent":         strings.ReplaceAll(plainFile, "1000000", "1e+06"),
		"underscores":      strings.ReplaceAll(plainFile, "1000000", "1_000_000"),
		"Yes":              strings.ReplaceAll(plainFile, "true", "Yes"),
		"anchors": `{rewrites: [{name: r, drop_labels: [id]}], limits: [
  &a {name: a, by: &by [job], max_series: 1000000, dry_run: true}, {dry_run: false, <<: *a, name: b, by: *by}]}`,
	} {
		if mustParse(t, text).Digest() != want {
			t.Errorf("%s gives other rules", name)
		}
	}
}

func TestRelabelBlocksLoadInTheOperatorsSpelling(t *testing.T) {
	want := mustParse(t, `rewrites: [{name: a, relabel_configs: [{source_labels: [x], target_label: y, action: hashmod, modulus: 4}]}]`)
	for _, key := range []string{"relabel_configs", "relabelings", "metricRelabelings", "writeRelabelConfigs"} {
		got := mustParse(t, `rewrites: [{name: a, `+key+`: [{sourceLabels: [x], targetLabel: y, action: HashMod, modulus: 4}]}]`)
		if got.Digest() != want.Digest() {
			t.Errorf("%s gives other rules", key)
		}
	}
}

func TestRolloutsDefaultToTwo(t *testing.T) {
	all := mustParse(t, `limits: [{name: a, max_series: 1}, {name: b, max_series: 1, rollouts: 0}]`).All()
	if all[0].Rollouts != 2 || all[1].Rollouts != 0 {
		t.Errorf("got %d and %d", all[0].Rollouts, all[1].Rollouts)
	}
}

func TestDigestsFollowWhatMatters(t *testing.T) {
	base := mustParse(t, plainFile)
	for _, c := range []struct {
		old, new string
		rewrites bool
	}{
		{"[id]", "[uid]", true},
		{"[id]", "[id]\n    match: m", true},
		{"[id]", "[id]\n    except: [m]", true},
		{"[id]", "[id]\n    tenants: ['']", true},
		{"[id]", "[id]\n    dry_run: true", true},
		{"drop_labels: [id]", "relabel_configs: [{target_label: id}]", true},
		{"[id]", "[id]\n  - {name: try, drop: true, dry_run: true}", false},
		{"drop_labels: [id]", "keep_labels: [id]", true},
		{"[id]", "[id]\n    owner: shop", false},
		{"dry_run: true", "dry_run: true\n    rollouts: 0", false},
		{"1000000", "2", false},
		{"dry_run: true", "dry_run: true\n    overrides: [{tenants: [a], max_series: 1}]", false},
		{"limits:", "autopilot: {}\nlimits:", false},
		{"limits:", "merges: [{match: m, as: max}]\nlimits:", false},
	} {
		edited := mustParse(t, strings.Replace(plainFile, c.old, c.new, 1))
		if edited.Digest() == base.Digest() || (edited.RewritesDigest() != base.RewritesDigest()) != c.rewrites {
			t.Errorf("wrong digests after changing %q to %q", c.old, c.new)
		}
	}
}

func TestLoadFindsFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"d/b.yaml":       "limits: [{name: b, max_series: 1}]",
		"d/a.yaml":       "limits: [{name: a, max_series: 1}]",
		"d/.#a.yaml":     "an editor's lock",
		"d/sub.yaml/x":   "in a folder",
		"rules[1].yaml":  "# nothing yet",
		"no-bytes.yaml":  "",
		"duplicate.yaml": "\nlimits: [{name: a, max_series: 1}]",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	rules, err := Load("./d/b.yaml", "d/*.yaml", "none/*.yaml", "rules[1].yaml")
	if err != nil || !slices.Equal(rules.Files(), []string{"./d/b.yaml", "d/a.yaml", "rules[1].yaml"}) {
		t.Fatalf("got %v, %v", rules, err)
	}
	for pattern, want := range map[string]string{
		"missing.yaml":   "missing.yaml: no such file",
		"d":              "d: is a folder",
		"[":              "[: syntax error",
		"duplicate.yaml": `duplicate.yaml:2: the name "a" is already used at d/a.yaml:1`,
	} {
		if _, err := Load("d/a.yaml", pattern); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", pattern, err, want)
		}
	}

	if _, err := Load("d/a.yaml", "no-bytes.yaml"); !errors.Is(err, ErrEmptyFile) {
		t.Errorf("a reload of a file of no bytes: %v", err)
	}
	rules, empty, err := LoadAtStart("d/a.yaml", "no-bytes.yaml")
	if err != nil || len(rules.All()) != 1 || !slices.Equal(empty, []string{"no-bytes.yaml"}) {
		t.Errorf("a start with a file of no bytes: %v, %v", empty, err)
	}
}

// FuzzParse holds that a file is refused with its line, or else plans only valid series.
func FuzzParse(f *testing.F) {
	for text := range mistakes {
		f.Add(text)
	}
	f.Add(plainFile)
	f.Add(mixedRules)
	offered := mustSeries(f, `m_bucket{a="1",instance="a:9100",job="api",le="1"}`)
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := Parse(File{Name: "f", Content: []byte(text)})
		if err != nil {
			if mistake, ok := errors.AsType[*Error](err); !ok || mistake.Line < 1 {
				t.Fatalf("no line in %v", err)
			}
			return
		}
		rules.MergeAs(offered)
		p := rules.For("t", Suggestion{Name: "autopilot:x", Rules: rules})
		var plan Plan
		if p.Plan(offered, &plan); plan.DroppedBy != nil {
			return
		}
		for len(plan.Budgets) > 0 && plan.Budgets[0].Rule.Fold {
			p.Fold(&plan, 0)
		}
		for i, l := range plan.Labels {
			if l.Name == "" || l.Value == "" || i > 0 && plan.Labels[i-1].Name >= l.Name || plan.Labels.Metric() == "" {
				t.Fatalf("invalid series %#v", plan.Labels)
			}
		}
	})
}
