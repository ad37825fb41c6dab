package e2e

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cardguard/cardguard/e2e/harness"
	"github.com/cardguard/cardguard/internal/report"
)

// outputOf runs a command that must succeed.
func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// runDemoOf starts a binary's demo in an empty folder, and returns its web address.
func runDemoOf(t *testing.T, binary string) (demo *harness.Process, address string) {
	t.Helper()
	address = harness.FreeAddress(t)
	demo = harness.Run(t, harness.Answers("http://"+address+"/-/ready"), binary,
		"demo", "--web.listen-address="+address, "--write.listen-address="+harness.FreeAddress(t))
	return demo, address
}

func TestArchiveRunsTheDemoFromAnEmptyFolder(t *testing.T) {
	t.Parallel()
	dist := t.TempDir()
	script := exec.Command(filepath.Join(harness.Root(), "scripts", "dist.sh"), runtime.GOOS+"/"+runtime.GOARCH)
	script.Env = append(os.Environ(), "DIST="+dist, "VERSION=v1.2.3")
	outputOf(t, script)

	name := "cardguard-1.2.3." + runtime.GOOS + "-" + runtime.GOARCH
	archive, err := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
	harness.Check(t, err)
	sums, err := os.ReadFile(filepath.Join(dist, "sha256sums.txt"))
	harness.Check(t, err)
	expect(t, equal("the checksums", string(sums), fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name)))

	outputOf(t, exec.Command("tar", "-C", dist, "-xzf", filepath.Join(dist, name+".tar.gz")))
	binary := filepath.Join(dist, name, "cardguard")
	info, err := buildinfo.ReadFile(binary)
	harness.Check(t, err)
	if !strings.Contains(info.String(), "CGO_ENABLED=0") {
		t.Errorf("the binary is not static:\n%s", info)
	}
	if version := outputOf(t, exec.Command(binary, "--version")); !strings.Contains(version, "version 1.2.3") {
		t.Errorf("--version prints %q", version)
	}
	outputOf(t, exec.Command(binary, "check", filepath.Join(dist, name, "rules.example.yaml"),
		filepath.Join(dist, name, "deploy", "kubernetes", "single", "rules.yaml")))

	demo, address := runDemoOf(t, binary)
	var r report.Report
	harness.Eventually(t, "the demo has traffic", func() error {
		r = harness.GetData[report.Report](t, "http://"+address+"/api/v1/report", nil)
		return equal("some series are forwarded", r.ForwardedSeries > 0 && len(r.Metrics) > 0, true)
	})
	if page := harness.Get(t, "http://"+address+"/", nil); !strings.Contains(string(page), "<html") {
		t.Errorf("the overview is %.200q", page)
	}
	demo.Stop()
	left, err := os.ReadDir(demo.Dir())
	harness.Check(t, err)
	expect(t, equal("the files that the demo left", len(left), 0))
}
