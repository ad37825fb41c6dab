//go:build !linux

package harness

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// dieWithParent asks for nothing, since only Linux offers it.
func dieWithParent() *syscall.SysProcAttr { return nil }

func residentBytes(pid int) (int64, error) {
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return 0, err
	}
	kib, err := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	return kib << 10, err
}
