package e2e

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cardguard/cardguard/e2e/harness"
)

func TestCleanRestartCarriesOn(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	upstream := harness.StartProxy(t, storage.WriteURL)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: upstream.WriteURL, Window: 20 * time.Second, Rules: `
rewrites:
  - {name: no-user-id, match: downloads_total, drop_labels: [user_id]}
limits:
  - {name: sessions, match: sessions, max_series: 100}
`})
	var clock scrapeClock
	scrapes := 0
	scrape := func(firstUser, endUser int) {
		at := clock.next()
		scrapes++
		harness.Write(t, guard.WriteURL, nil, perUser(at, 1, "sessions", firstUser, endUser)...)
		harness.Write(t, guard.WriteURL, nil, perUser(at, float64(1000+scrapes), "downloads_total", 0, 10)...)
	}
	for range 6 {
		scrape(0, 1000)
	}
	guard.Restart()

	harness.Eventually(t, "the report is back, with no new write", func() error {
		r := guard.Report()
		return errors.Join(near("offered series", r.OfferedSeries, 1010, 0.05), equal("forwarded series", r.ForwardedSeries, 101))
	})
	for range 6 {
		scrape(1000, 2000)
	}
	guard.Stop()

	expect(t, equal("stored sessions", len(storage.Read("sessions")), 100))
	expect(t, equal("the merged counter's rise", totalRise(storage.Read("downloads_total")), float64(10*(scrapes-1))))
	expectNoneRefused(t, upstream)
}

func TestDamagedStateIsSetAside(t *testing.T) {
	t.Parallel()
	storage := harness.StartStorage(t)
	guard := harness.StartGuard(t, harness.GuardOptions{Upstream: storage.WriteURL, Rules: sessionLimit(10)})
	var clock scrapeClock
	harness.Write(t, guard.WriteURL, nil, perUser(clock.next(), 1, "sessions", 0, 20)...)
	guard.Stop()
	for _, path := range stateFiles(t, guard) {
		harness.Check(t, os.WriteFile(path, []byte(strings.Repeat("not what the guard wrote\n", 10)), 0o600))
	}

	guard.Start()
	at := clock.next()
	harness.Write(t, guard.WriteURL, nil, perUser(at, 1, "sessions", 0, 20)...)
	expect(t, equal("series that passed", len(storage.Read("sessions").Between(at, at)), 10))
	if !strings.Contains(guard.Log(), "aside") {
		t.Error("the log doesn't say that a file was set aside")
	}
}

func TestTwoGuardsCannotShareAFolder(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	harness.StartGuard(t, harness.GuardOptions{Flags: []string{"--storage.path=" + folder}})
	if message := failToStart(t, "--storage.path="+folder); !strings.Contains(message, folder) {
		t.Errorf("the second guard doesn't name the folder: %s", message)
	}
}

// failToStart runs a guard that must exit with 1, and returns what it printed.
func failToStart(t *testing.T, flags ...string) string {
	t.Helper()
	binary := harness.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary, append(flags, "--upstream.none",
		"--write.listen-address="+harness.FreeAddress(t), "--web.listen-address="+harness.FreeAddress(t))...)
	cmd.Dir = t.TempDir()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 {
		t.Fatalf("the guard ended with %v, want exit status 1:\n%s", err, out)
	}
	return string(out)
}

func stateFiles(t *testing.T, guard *harness.Guard) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(guard.Dir(), "cardguard-data", "*"))
	harness.Check(t, err)
	return paths
}

// stateOf returns the bytes of all the guard's state files.
func stateOf(t *testing.T, guard *harness.Guard) string {
	t.Helper()
	var state []byte
	for _, path := range stateFiles(t, guard) {
		content, err := os.ReadFile(path)
		if !errors.Is(err, fs.ErrNotExist) { // a running guard replaces its files
			harness.Check(t, err)
		}
		state = append(state, content...)
	}
	if len(state) == 0 {
		t.Fatal("the guard has saved no state")
	}
	return string(state)
}
