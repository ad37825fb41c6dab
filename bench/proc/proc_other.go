//go:build !linux

package proc

import (
	"errors"
	"os/exec"
	"time"
)

var errNotLinux = errors.New("the benchmark needs Linux, to keep each program on its own core")

// Cores fails on this system.
func Cores() ([]int, error) { return nil, errNotLinux }

// Confine fails on this system.
func Confine(...int) error { return errNotLinux }

func startOn(int, *exec.Cmd) error { return errNotLinux }

// CPU fails on this system.
func (*Process) CPU() (time.Duration, error) { return 0, errNotLinux }
