package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/series"
)

// analyze times the two commands on the whole fleet as one scrape body, by the
// wall clock and with every core, as a person waiting for them would.
func analyze(ctx context.Context, b *bench) error {
	f := b.workload(usualRequests).fleet
	body := filepath.Join(b.dir, "fleet.prom")
	if err := writeBody(body, f); err != nil {
		return err
	}
	defer os.Remove(body)

	ours, err := b.timeCommand(ctx, body, f.Len(), b.cardguard, "analyze", "--output=json", "-")
	if err != nil {
		return err
	}
	var theirs result
	if b.only == "" {
		promtool, err := tool("promtool")
		if err != nil {
			return err
		}
		if theirs, err = b.timeCommand(ctx, body, f.Len(), promtool, "check", "metrics", "--extended", "--lint=none"); err != nil {
			return err
		}
		theirs.title = "`promtool check metrics --extended`"
	}
	b.add("`cardguard analyze`, by the wall clock", ours, theirs, faster(ours, theirs, 2))
	return nil
}

// timeCommand gives a command the body as its input. Its output must name the number of series.
func (b *bench) timeCommand(ctx context.Context, body string, size int, program string, args ...string) (result, error) {
	var runs []time.Duration
	for range b.runs {
		input, err := os.Open(body)
		if err != nil {
			return result{}, err
		}
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Stdin = input
		began := time.Now()
		output, err := cmd.CombinedOutput()
		runs = append(runs, time.Since(began))
		input.Close()
		if err != nil || !bytes.Contains(output, []byte(strconv.Itoa(size))) {
			return result{}, fmt.Errorf("%s didn't count %d series (%s): %.500s", program, size, cmd.ProcessState, output)
		}
	}
	slices.Sort(runs)
	return result{nsPerSample: float64(runs[len(runs)/2]) / float64(size), samples: size}, nil
}

func writeBody(path string, f *fleet.Fleet) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	var s fleet.Series
	for i := range f.Len() {
		s = f.Series(s.Labels, i)
		line := s.Labels.Metric() + "{"
		for _, l := range s.Labels {
			if l.Name != series.NameLabel {
				line += l.Name + `="` + escape.Replace(l.Value) + `",`
			}
		}
		fmt.Fprintln(w, strings.TrimSuffix(line, ",")+"}", s.Value(0))
	}
	return cmp.Or(w.Flush(), file.Close())
}
