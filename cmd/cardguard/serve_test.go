package main

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestSizesAndDurations(t *testing.T) {
	for text, want := range map[string]size{"1024": 1024, "256MiB": 256 << 20, "256Mi": 256 << 20, "256mb": 256 << 20, "1.5GiB": 3 << 29, "2 GiB": 2 << 30} {
		var got, again size
		if err := got.Set(text); err != nil || got != want || again.Set(got.String()) != nil || again != want {
			t.Errorf("%q gives %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "MiB", "-1GiB", "512m", "1,5GiB", "NaN GiB", "1e30"} {
		if new(size).Set(text) == nil {
			t.Errorf("%q is taken for a size", text)
		}
	}
	for text, want := range map[string]time.Duration{"2.5s": 2500 * time.Millisecond, "1h30m": 90 * time.Minute, "1d": 24 * time.Hour} {
		var got duration
		if err := got.Set(text); err != nil || time.Duration(got) != want {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	}
}

func TestMistakesInFlags(t *testing.T) {
	runInProcess(t, "").expect(t, 1, "--upstream.url", "cardguard demo")
	runInProcess(t, "", "--upstream.none", "--window=20").expect(t, 2, `--window: "20" is not a duration`, "cardguard help serve")
	runInProcess(t, "", "analyse", "file").expect(t, 2, "unexpected analyse", "cardguard --help")
	runInProcess(t, "", "--upstream.none", "--rules.file", "a.yaml", "b.yaml").expect(t, 2, "put a glob in quotes")

	stray := runInProcess(t, "", "--upstream.none", "http://guard:hunter2@storage/push?token=hunter2")
	stray.expect(t, 2, "unexpected")
	if strings.Contains(stray.stderr, "hunter2") {
		t.Errorf("a password shows in %q", stray.stderr)
	}
}

func TestEveryFlagOfServeIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, flag := range newApp().GetCommand("serve").Model().Flags {
		if !strings.Contains(string(page), "| `--"+flag.Name+"` |") {
			t.Errorf("docs/configuration.md lacks --%s", flag.Name)
		}
	}
}

// The test runs itself as the guard, since signals reach a whole process.
func TestServeObeysSignals(t *testing.T) {
	const argsVariable = "CARDGUARD_TEST_ARGS"
	if args := os.Getenv(argsVariable); args != "" {
		os.Args = strings.Fields(args)
		main()
		return
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	inFolderWith(t, map[string]string{"rules.yaml": "# none\n"})
	guard := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	guard.Env = append(os.Environ(), argsVariable+"=cardguard --upstream.none --rules.file=rules.yaml --log.format=json "+
		"--write.listen-address=127.0.0.1:0 --web.listen-address=127.0.0.1:0 --tenant.header=")
	stderr, err := guard.StderrPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		t.Fatal(err)
	}

	var line struct {
		Msg          string
		WriteAddress string `json:"write_address"`
	}
	log := bufio.NewScanner(stderr)
	awaitLog := func(message string) {
		t.Helper()
		for line.Msg != message {
			if !log.Scan() || json.Unmarshal(log.Bytes(), &line) != nil {
				t.Fatalf("waiting for %q, the log has %q", message, log.Text())
			}
		}
	}
	awaitLog("Ready")
	response, err := http.Post("http://"+line.WriteAddress+"/api/v1/write", "", strings.NewReader("\x00"))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		t.Errorf("a write gives %s", response.Status)
	}

	_ = guard.Process.Signal(syscall.SIGHUP)
	awaitLog("Reloaded the rules")
	_ = guard.Process.Signal(syscall.SIGTERM)
	awaitLog("Stopped")
	if err := guard.Wait(); err != nil {
		t.Error(err)
	}
}
