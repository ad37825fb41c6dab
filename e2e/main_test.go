// Package e2e tests the built binary between real programs. `make e2e` provides them and runs it.
package e2e

import (
	"testing"

	"github.com/cardguard/cardguard/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
