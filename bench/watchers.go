package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cardguard/cardguard/internal/report"
)

// readPaths are a report, a page and the guard's own metrics.
var readPaths = []string{"/api/v1/report", "/", "/metrics"}

// profiler saves a CPU profile of the measured scrapes, as long as they keep to
// their pace, and a heap profile at their end.
func (b *bench) profiler(t trial) watcher {
	return func(ctx context.Context, s *session) (func(*result) error, error) {
		save := func(kind, path string) error {
			profile, err := fetch(ctx, http.MethodGet, s.webURL+"/debug/pprof/"+path)
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(b.profile, t.name+"."+kind+".pprof"), profile, 0o644)
		}
		seconds := math.Ceil(t.interval().Seconds() * float64(t.scrapes))
		var cpu errgroup.Group
		cpu.Go(func() error { return save("cpu", fmt.Sprintf("profile?seconds=%.0f", seconds)) })
		return func(*result) error { return cmp.Or(cpu.Wait(), save("heap", "heap")) }, nil
	}
}

// timeReads checks the slowest answer to each path. A pause before each keeps it from using what another made ready.
func timeReads(ctx context.Context, s *session, pause time.Duration) (checks []check, _ error) {
	for _, path := range readPaths {
		sleep(ctx, pause)
		var slowest time.Duration
		for range 5 {
			began := time.Now()
			if _, err := fetch(ctx, http.MethodGet, s.webURL+path); err != nil {
				return nil, err
			}
			slowest = max(slowest, time.Since(began))
		}
		checks = append(checks, atMost("`"+path+"` %.1f ms", slowest.Seconds()*1000, 100))
	}
	return checks, nil
}

// disturb reads everything and reloads changed rules during the measured scrapes.
// It fails unless a snapshot and an expiry fall among them too.
func disturb(w *workload) watcher {
	return func(ctx context.Context, s *session) (func(*result) error, error) {
		forwardedBefore, err := s.forwardedSeries(ctx)
		if err != nil {
			return nil, err
		}
		var reads, reloads, snapshots int
		newest := s.newestSnapshot()
		step := func(n int) error {
			for _, path := range readPaths {
				if _, err := fetch(ctx, http.MethodGet, s.webURL+path); err != nil {
					return err
				}
				reads++
			}
			if name := s.newestSnapshot(); name != newest {
				newest, snapshots = name, snapshots+1
			}
			if n != 2 {
				return nil
			}
			// A change of rewrites makes the guard write a snapshot.
			if err := s.setRules(roomyLimits(3*w.fleet.Len()) + "rewrites: [{name: new, match: absent, drop: true}]\n"); err != nil {
				return err
			}
			reloads++
			_, err := fetch(ctx, http.MethodPost, s.webURL+"/-/reload")
			return err
		}

		running, stop := context.WithCancel(ctx)
		var steps errgroup.Group
		steps.Go(func() error {
			for n := 0; running.Err() == nil; n++ {
				if err := step(n); err != nil {
					return err
				}
				sleep(running, w.interval())
			}
			return nil
		})
		return func(r *result) error {
			stop()
			stepErr := steps.Wait()
			forwarded, err := s.forwardedSeries(ctx)
			if err = cmp.Or(stepErr, err); err != nil {
				return err
			}
			r.note = fmt.Sprintf("reads: %d, reloads: %d, snapshots: %d, series expired: %d", reads, reloads, snapshots, forwardedBefore-forwarded)
			if reloads == 0 || snapshots == 0 || forwarded >= forwardedBefore {
				return errors.New("not every disturbance fell among the measured scrapes: " + r.note)
			}
			return nil
		}, nil
	}
}

func (s *session) forwardedSeries(ctx context.Context) (int, error) {
	body, err := fetch(ctx, http.MethodGet, s.webURL+"/api/v1/report")
	if err != nil {
		return 0, err
	}
	var answer struct{ Data report.Report }
	err = json.Unmarshal(body, &answer)
	return answer.Data.ForwardedSeries, err
}

func (s *session) newestSnapshot() string {
	entries, _ := os.ReadDir(filepath.Join(s.dir, "cardguard-data")) // no folder, no snapshot
	newest := ""
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "snapshot-") {
			newest = entry.Name()
		}
	}
	return newest
}
