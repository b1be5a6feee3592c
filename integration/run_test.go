package integration

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
)

func newRunShell(t *testing.T) *harness.Shell {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	s.WriteModel("m.safetensors", harness.Sample())
	return s
}

func TestRunPacksOnlyAfterSuccess(t *testing.T) {
	s := newRunShell(t)
	assert.Equal(t, harness.Result{Stdout: "in\nm/embed.bin\n"}, s.Run("echo in | ztfs run m.safetensors m --include embed -- sh -c 'cat; ls m/*.bin'"))
	s.Fails(7, "ztfs run m.safetensors m --rw -- sh -c 'rm m/embed.*; exit 7'", "ztfs commit")
	assert.Contains(t, s.Run("ztfs ls m.safetensors").Stdout, "embed")
	s.Run("ztfs run m.safetensors m --resume --rw -- true")
	assert.NotContains(t, s.Run("ztfs ls m.safetensors").Stdout, "embed")

	s.Fails(1, "ztfs run m.safetensors m --output copy.gguf -- false")
	assert.False(t, s.Exists("copy.gguf") || s.Exists("copy.gguf.staging"))
	s.Run("ztfs run m.safetensors m --output copy.gguf -- true; ztfs verify copy.gguf")
	assert.False(t, s.Mounted("m") || s.Exists("m"))
}

func TestRunLeavesNoMountWhateverGoesWrong(t *testing.T) {
	s := newRunShell(t)
	s.Run("mkdir m; mkfifo go")
	for _, c := range []struct {
		arguments string
		status    int
		says      string
	}{
		{"", 2, "COMMAND"},
		{"-- ./absent", 127, "absent"},
		{"-- ./m.safetensors", 126, "permission"},
		{"-- sh -c 'kill -9 $$'", 137, ""},
		{"-- ztfs umount m", 0, ""},
		{"--rw -- sh -c 'echo short > m/embed.bin'", 1, "changes are kept"},
		{`--rw -- sh -c 'rm m/embed.*; kill -9 $(ztfs status --json m | sed -n "s/.*pid.: \(.*\),/\1/p")'`, 1, "changes are kept"},
	} {
		result := s.Try("ztfs run m.safetensors m " + c.arguments)
		assert.Equal(t, c.status, result.Status, "%s\n%s", c.arguments, result.Stderr)
		assert.Contains(t, result.Stderr, c.says, c.arguments)
		assert.NotContains(t, result.Stderr, "stays mounted")
		require.False(t, s.Mounted("m"), c.arguments)
		s.Try("ztfs discard m.safetensors")
	}

	// A process that outlives the command reads on, though the mount has left the table.
	s.Run("ztfs run m.safetensors m -- sh -c 'exec 3< m/embed.bin; (cat go; wc -c <&3) > size 2>&1 &'")
	assert.False(t, s.Mounted("m"))
	s.Run(": > go")
	s.Await("it has read the file", func() bool { return string(s.Read("size")) == "262144\n" })
}

func TestRunPassesSignalsOn(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			s := newRunShell(t)
			run := s.Command(`exec ztfs run m.safetensors m --rw -- sh -c '
				trap "exit 9" INT TERM HUP USR1; rm m/embed.*; touch ready; while kill -0 $PPID; do sleep 0.05; done'`)
			require.NoError(t, run.Start())
			s.Await("the command runs", func() bool { return s.Exists("ready") })
			daemon := s.Daemon("m")
			require.NoError(t, run.Process.Signal(signal))
			require.Error(t, run.Wait())
			if signal != syscall.SIGKILL {
				assert.Equal(t, 9, run.ProcessState.ExitCode())
				assert.False(t, s.Mounted("m"))
			}
			s.AwaitExit(daemon)
			assert.False(t, s.Mounted("m"))
			s.Run("ztfs cat m.safetensors embed.json; ztfs commit m.safetensors")
			s.Fails(1, "ztfs cat m.safetensors embed.json")
		})
	}
}
