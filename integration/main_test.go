// Package integration drives the real binary with real tools.
package integration

import (
	"testing"

	"ztfs/integration/internal/harness"
)

func TestMain(m *testing.M) {
	exitIfWriter()
	harness.Main(m)
}

// withSample returns a shell that can mount, whose folder has the sample model under the given name.
func withSample(t *testing.T, name string) *harness.Shell {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	s.WriteModel(name, harness.Sample())
	return s
}
