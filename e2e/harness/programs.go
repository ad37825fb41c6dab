// Package harness runs the cardguard binary between real programs.
//
// Everything listens on loopback and ends with the test that started it. A
// failed test shows the end of each program's log.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// BinaryVariable names the environment variable that holds the absolute path of
// a cardguard binary to test. Without it, one is built from this checkout.
const BinaryVariable = "CARDGUARD_BINARY"

var binary = func() (string, error) {
	return "", fmt.Errorf("this package's TestMain must call harness.Main")
}

// Main runs a package's tests, and removes the binary that they built.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "cardguard-e2e-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = sync.OnceValues(func() (string, error) { return build(dir) })
	m.Run()
}

func build(dir string) (string, error) {
	if path := os.Getenv(BinaryVariable); path != "" {
		return path, nil
	}
	path := filepath.Join(dir, "cardguard")
	cmd := exec.Command("go", "build", "-o", path, "./cmd/cardguard")
	cmd.Dir = Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building cardguard: %w\n%s", err, out)
	}
	return path, nil
}

// Binary returns the path of the cardguard binary.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	Check(t, err)
	return path
}

// Root returns the top folder of the checkout.
func Root() string {
	// The path of this file would not do: -trimpath takes it out of the binary.
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return startDir
}

// startDir is the folder of the package under test, whatever a test changes to.
var startDir, _ = os.Getwd()

// Tool returns the path of a program that `make tools` provides: prometheus,
// promtool, vmagent, victoria-metrics, alertmanager, otelcol, valkey-server or chromium.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := filepath.EvalSymlinks(filepath.Join(Root(), ".tools", "bin", name))
	if err != nil {
		t.Fatalf("this test needs %s: run `make tools` once, or `make test` (%v)", name, err)
	}
	return path
}

// WriteFile puts content in a new temporary folder, and returns the file's path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
