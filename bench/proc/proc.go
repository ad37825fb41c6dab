// Package proc runs programs on chosen processor cores, and reads what they use.
// It works on Linux only.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Process is a running program.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs a program in dir, where its output goes to a file, on one core.
func Start(core int, dir, program string, args ...string) (*Process, error) {
	log, err := os.Create(filepath.Join(dir, filepath.Base(program)+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{cmd: exec.Command(program, args...), log: log.Name(), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	p.cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	started := make(chan error)
	go func() {
		defer close(p.exited)
		err := startOn(core, p.cmd)
		if started <- err; err == nil {
			_ = p.cmd.Wait() // Exited tells the caller, and the log says why
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Exited is closed when the program has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill ends the program and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Explain adds the end of the program's output to an error, if there is one.
func (p *Process) Explain(err error) error {
	if err == nil {
		return nil
	}
	log, readErr := os.ReadFile(p.log)
	tail := bytes.TrimSpace(log[max(len(log)-2000, 0):])
	return errors.Join(fmt.Errorf("%w\n%s ends with:\n%s", err, filepath.Base(p.log), tail), readErr)
}

// PeakBytes returns the most memory that has been resident at once.
func (p *Process) PeakBytes() (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	if _, err := fmt.Sscan(after, &kibibytes); err != nil {
		return 0, fmt.Errorf("reading peak memory: %w", err)
	}
	return kibibytes << 10, nil
}
