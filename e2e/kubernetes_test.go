package e2e

import (
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/cardguard/cardguard/e2e/harness"
)

// manifest has the fields that the test reads, of any kind.
type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Replicas int
		Template struct {
			Spec struct {
				Containers []struct {
					Image string
					Args  []string
				}
			}
		}
	}
}

func TestKustomizeBuildsBothKubernetesVariants(t *testing.T) {
	t.Parallel()
	help := outputOf(t, exec.Command(harness.Binary(t), "serve", "--help"))
	for variant, want := range map[string]struct {
		replicas int
		objects  []string
	}{
		"single":     {1, []string{"Service/cardguard"}},
		"replicated": {3, []string{"Service/cardguard", "Service/cardguard-valkey", "PodDisruptionBudget/cardguard"}},
	} {
		t.Run(variant, func(t *testing.T) {
			built := outputOf(t, exec.Command(harness.Tool(t, "kustomize"), "build", filepath.Join(harness.Root(), "deploy", "kubernetes", variant)))
			objects := map[string]manifest{}
			for decoder := yaml.NewDecoder(strings.NewReader(built)); ; {
				var m manifest
				err := decoder.Decode(&m)
				if errors.Is(err, io.EOF) {
					break
				}
				harness.Check(t, err)
				objects[m.Kind+"/"+m.Metadata.Name] = m
			}
			for _, name := range append(want.objects, "StatefulSet/cardguard", "ConfigMap/cardguard-rules") {
				if objects[name].Kind == "" {
					t.Fatalf("there is no %s in\n%s", name, built)
				}
			}

			guards := objects["StatefulSet/cardguard"].Spec
			guard := guards.Template.Spec.Containers[0]
			expect(t, equal("replicas", guards.Replicas, want.replicas))
			expect(t, equal("image", guard.Image, "registry.example.com/cardguard:latest"))
			expect(t, equal("clustered", slices.Contains(guard.Args, "--cluster.listen-address=:9203"), want.replicas > 1))
			for _, arg := range guard.Args {
				if flag, _, _ := strings.Cut(arg, "="); !strings.Contains(help, flag+"=") {
					t.Errorf("serve has no flag %s", flag)
				}
			}
			rules := harness.WriteFile(t, "rules.yaml", objects["ConfigMap/cardguard-rules"].Data["rules.yaml"])
			if checked := outputOf(t, exec.Command(harness.Binary(t), "check", rules)); strings.Contains(checked, "warning") {
				t.Errorf("the rules: %s", checked)
			}
		})
	}
}
