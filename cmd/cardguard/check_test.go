package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	inFolderWith(t, map[string]string{
		"good.yaml":    "limits:\n  - {name: a, max_series: 1}\n",
		"same.yaml":    "limits:\n  - {name: a, max_series: 2}\n",
		"typo.yaml":    "limits:\n  - name: b\n    max_serie: 1\n",
		"replica.yaml": "rewrites:\n  - {name: c, drop_labels: [prometheus_replica]}\n",
		"none.yaml":    "",
	})
	runInProcess(t, "", "check", "go*.yaml").expect(t, 0, "good.yaml: OK", "limits: 1")
	runInProcess(t, "", "check", "none.yaml").expect(t, 0, "none.yaml: warning")
	runInProcess(t, "", "check", "good.yaml", "same.yaml").expect(t, 1, "same.yaml:2: ", "good.yaml:2")
	runInProcess(t, "", "check", "replica.yaml").expect(t, 1, "replica.yaml:2: ")
	runInProcess(t, "", "check", "replica.yaml", "--ha.replica-label=other").expect(t, 0)
	runInProcess(t, "", "check", "missing.yaml").expect(t, 1, "missing.yaml: no such file")
	runInProcess(t, "", "check", "*.yml").expect(t, 1, "no file matches")
	if o := runInProcess(t, "", "check", "typo.yaml"); o.code != 1 || !strings.HasPrefix(o.stderr, "typo.yaml:3: unknown key") {
		t.Errorf("got %+v", o)
	}
}

func TestBashCompletesCommands(t *testing.T) {
	script := runInProcess(t, "", "completion", "bash").stdout
	out, err := exec.Command("bash", "-c", script+`COMP_WORDS=(cardguard ana) COMP_CWORD=1; _cardguard; echo "${COMPREPLY[@]}"`).CombinedOutput()
	if err != nil || string(out) != "analyze\n" {
		t.Errorf("got %q, %v", out, err)
	}
}
