package proc

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Cores returns the cores that this process may use.
func Cores() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	var cores []int
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

// Confine moves this process to the given cores.
func Confine(cores ...int) error {
	runtime.GOMAXPROCS(len(cores))
	// The second pass catches a thread that was born during the first.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err == nil {
				err = pin(id, cores...)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}

func pin(thread int, cores ...int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	return unix.SchedSetaffinity(thread, &set)
}

// startOn takes over the goroutine's thread for good. The child inherits that
// thread's core, and dies with it, so that an interrupted run leaves nothing behind.
func startOn(core int, cmd *exec.Cmd) error {
	runtime.LockOSThread()
	if err := pin(0, core); err != nil {
		return err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Start()
}

// CPU returns the time that all threads have run, in the program and in the kernel.
func (p *Process) CPU() (time.Duration, error) {
	// The id of a process's scheduler clock, as clock_getcpuclockid(3) makes it.
	// /proc has the same figure only in steps of 10 ms.
	clock := int32(^p.cmd.Process.Pid<<3 | 2)
	var used unix.Timespec
	err := unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano()), err
}
