package harness

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const shownLogLines = 40

// Process is a program that can be stopped and started again with the same
// arguments, in the same working folder. Only the test's goroutine may use it.
type Process struct {
	t     testing.TB
	path  string
	args  []string
	ready func() error
	dir   string
	log   *os.File

	cmd    *exec.Cmd // nil while stopped
	exited chan struct{}
}

// Run starts a program in an empty folder, and waits until ready returns nil.
// The test fails if the program ends without being told to.
func Run(t testing.TB, ready func() error, path string, args ...string) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	Check(t, err)
	p := &Process{t: t, path: path, args: args, ready: ready, dir: t.TempDir(), log: log}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			lines := strings.Split(p.Log(), "\n")
			t.Logf("%s %s\n%s", p, strings.Join(args, " "), strings.Join(lines[max(0, len(lines)-shownLogLines):], "\n"))
		}
		log.Close()
	})
	p.Start()
	return p
}

func (p *Process) String() string { return filepath.Base(p.path) }

// Dir returns the working folder.
func (p *Process) Dir() string { return p.dir }

// Log returns all that the program has printed, in every run.
func (p *Process) Log() string {
	p.t.Helper()
	log, err := os.ReadFile(p.log.Name())
	Check(p.t, err)
	return string(log)
}

// Start runs a stopped program again, and waits until it is ready.
func (p *Process) Start() {
	p.t.Helper()
	cmd := exec.Command(p.path, p.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, p.log, p.log
	cmd.SysProcAttr = dieWithParent()
	Check(p.t, cmd.Start())
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // cmd.ProcessState has the outcome
		close(exited)
	}()
	Eventually(p.t, p.String()+" is ready", func() error {
		if p.hasExited() {
			p.t.Fatalf("%s did not start", p)
		}
		return p.ready()
	})
}

// Signal sends a signal, and doesn't wait for its effect.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	Check(p.t, p.cmd.Process.Signal(signal))
}

// Stop sends SIGTERM, and expects a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Wait()
}

// Wait expects a program that was told to stop to exit cleanly.
func (p *Process) Wait() {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%s did not stop within %v", p, patience)
	}
	state := p.cmd.ProcessState
	p.cmd = nil
	if !state.Success() {
		p.t.Fatalf("%s stopped with %s", p, state)
	}
}

// Restart stops the program cleanly, and starts it again.
func (p *Process) Restart() {
	p.t.Helper()
	p.Stop()
	p.Start()
}

// Kill is kill -9. It does nothing to a stopped program.
func (p *Process) Kill() {
	p.t.Helper()
	if p.cmd == nil {
		return
	}
	if err := p.cmd.Process.Kill(); errors.Is(err, os.ErrProcessDone) {
		<-p.exited
		p.t.Errorf("%s ended by itself with %s", p, p.cmd.ProcessState)
	}
	<-p.exited
	p.cmd = nil
}

// ResidentBytes returns the resident memory of the running program: on Linux
// its peak so far, and elsewhere its present size.
func (p *Process) ResidentBytes() int64 {
	p.t.Helper()
	bytes, err := residentBytes(p.cmd.Process.Pid)
	Check(p.t, err)
	return bytes
}

func (p *Process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}
