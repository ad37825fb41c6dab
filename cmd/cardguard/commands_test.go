package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// outcome is what a user sees of a command.
type outcome struct {
	code           int
	stdout, stderr string
}

// runInProcess runs a command as main does. It swaps the standard files, so its tests can't be parallel.
func runInProcess(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	dir := t.TempDir()
	for name, standard := range map[string]**os.File{"in": &os.Stdin, "out": &os.Stdout, "err": &os.Stderr} {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		original := *standard
		*standard = file
		defer func() {
			*standard = original
			file.Close()
		}()
	}
	if _, err := os.Stdin.WriteAt([]byte(stdin), 0); err != nil {
		t.Fatal(err)
	}
	o := outcome{code: run(args)}
	for name, text := range map[string]*string{"out": &o.stdout, "err": &o.stderr} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		*text = string(content)
	}
	return o
}

// expect checks the exit code, and that the output holds each text and no escape.
func (o outcome) expect(t *testing.T, code int, texts ...string) {
	t.Helper()
	all := o.stdout + o.stderr
	if o.code != code || strings.ContainsAny(all, "\x1b\u009b\a\r") {
		t.Errorf("exit code %d, want %d and no escapes: %q", o.code, code, all)
	}
	for _, text := range texts {
		if !strings.Contains(all, text) {
			t.Errorf("no %q in:\n%s", text, all)
		}
	}
}

// inFolderWith moves the test to a folder that holds the files.
func inFolderWith(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, content := range files {
		if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
