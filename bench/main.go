// Bench plays the same requests through cardguard, vmagent and a relay that is the floor, each
// alone on one core, checks what arrives, and prints the cost against the targets.
//
//	go run ./bench                                    # the whole table
//	go run ./bench -rows steady -only cardguard -profile profiles
//
// CPU is that of the whole process, kernel time included, over the measured
// scrapes. For cardguard these are 20, spread over one slice of its window, so
// that they include the work that returns with each slice exactly once.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cardguard/cardguard/bench/fleet"
	"github.com/cardguard/cardguard/bench/proc"
)

type options struct {
	rows, only, corpus, profile, cardguard, relay string
	series, runs, warmSlices                      int
	slice                                         time.Duration
}

// A bench is one run of the benchmark.
type bench struct {
	options
	jobs []fleet.Job
	dir  string
	// The proxy has the last core to itself; the senders, the sink and Valkey share the first.
	cores []int

	workloads map[string]*workload
	recorded  *workload
	// results keeps each trial's outcome by name, for the rows that compare with it.
	results map[string]result
	lines   []line
}

func main() {
	log.SetFlags(log.Ltime)
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	var o options
	flag.StringVar(&o.rows, "rows", strings.Join(names, ","), "the rows to measure")
	flag.StringVar(&o.only, "only", "", "measure only `cardguard`, and leave out the programs that it is compared with")
	flag.StringVar(&o.corpus, "corpus", "", "a `folder` of scrape bodies named JOB.prom (default: generated ones)")
	flag.StringVar(&o.profile, "profile", "", "a `folder` for cardguard's CPU and heap profiles; taking them costs a little CPU")
	flag.StringVar(&o.cardguard, "cardguard", "", "the `binary` to measure (default: build it)")
	flag.StringVar(&o.relay, "relay", "", "the `binary` of bench/relay (default: build it)")
	flag.IntVar(&o.series, "series", 1_000_000, "the size of the fleet, rounded to whole clusters; the targets are for the default")
	flag.IntVar(&o.runs, "runs", 1, "measure this many times, and show medians")
	flag.IntVar(&o.warmSlices, "warm-slices", 0, "slices to let pass before measuring; after 5, memory has reached its level")
	flag.DurationVar(&o.slice, "slice", 9*time.Second, "the length of a slice for each million series; it is raised if cardguard can't keep up")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) (err error) {
	chosen, err := o.chosenRows()
	if err != nil {
		return err
	}
	b := &bench{options: o, workloads: map[string]*workload{}, results: map[string]result{}}
	if b.dir, err = os.MkdirTemp("", "cardguard-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.prepare(ctx); err != nil {
		return err
	}

	var failed []string
	for _, r := range chosen {
		if err := r.measure(ctx, b); err != nil && ctx.Err() == nil {
			log.Printf("%s failed: %v", r.name, err)
			failed = append(failed, r.name)
		}
	}
	b.print(os.Stdout)
	if len(failed) > 0 {
		return fmt.Errorf("these rows failed: %s", strings.Join(failed, ", "))
	}
	return ctx.Err()
}

func (o options) chosenRows() (chosen []row, err error) {
	switch {
	case flag.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	case o.only != "" && o.only != cardguard:
		return nil, errors.New("-only takes just the value cardguard")
	case o.runs < 1 || o.series < 1 || o.slice <= 0 || o.warmSlices < 0:
		return nil, errors.New("-runs, -series and -slice must be positive, and -warm-slices not negative")
	}
	for name := range strings.SplitSeq(o.rows, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("-rows: there is no row %q; -help lists them", name)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

func (b *bench) prepare(ctx context.Context) (err error) {
	if b.cores, err = proc.Cores(); err != nil {
		return err
	}
	if len(b.cores) < 2 {
		return errors.New("the benchmark needs two cores: one for the proxy, and one for the load")
	}
	if b.corpus == "" {
		b.jobs = fleet.Generated()
	} else if b.jobs, err = fleet.Load(b.corpus); err != nil {
		return err
	}
	if b.profile != "" {
		if err := os.MkdirAll(b.profile, 0o755); err != nil {
			return err
		}
	}
	b.cardguard, err = b.binary(ctx, b.cardguard, "cmd/cardguard")
	return err
}

// binary compiles a program of this module, once, unless one is given. The floor gets the compiler's profile too.
func (b *bench) binary(ctx context.Context, given, folder string) (string, error) {
	if given != "" {
		return filepath.Abs(given)
	}
	binary := filepath.Join(b.dir, filepath.Base(folder))
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module, in which the benchmark must run: %w", err)
	}
	build := exec.CommandContext(ctx, "go", "build", "-pgo=cmd/cardguard/default.pgo", "-o", binary, "./"+folder)
	build.Dir = strings.TrimSpace(string(root))
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", folder, err, output)
	}
	return binary, nil
}

// tool finds a program where "make bench" puts it, or else on the PATH.
func tool(name string) (string, error) {
	for _, candidate := range []string{".tools/bin/" + name, name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf(`%s is not on the PATH; "make bench" installs it`, name)
}
