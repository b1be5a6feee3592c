// Package harness runs the real binary and real mounts for tests. The daemon is
// always a process of its own: a Go program that uses its own mount can deadlock.
package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"ztfs/fs"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Deadline is how long a test may take before its daemons are killed, which ends any call that hangs in a mount.
const Deadline = 3 * time.Minute

// Binary is the path of the ztfs under test.
var Binary string

// Main builds ztfs, with the race detector if the tests have it, and runs them.
// ZTFS_TEST_BINARY, an absolute path, names a ztfs to test instead.
func Main(m *testing.M) {
	if signal.Ignored(syscall.SIGHUP) {
		// Under nohup, daemons would inherit that. They do not inherit a handler.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	dir, err := os.MkdirTemp("", "ztfs-test-")
	if err == nil {
		Binary = filepath.Join(dir, "ztfs")
		if installed := os.Getenv("ZTFS_TEST_BINARY"); installed != "" {
			err = os.Symlink(installed, Binary)
		} else {
			err = Build(Binary, Race())
		}
	}
	status := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		status = m.Run()
	}
	os.RemoveAll(dir)
	os.Exit(status)
}

// Race reports whether the tests were built with the race detector.
func Race() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Build compiles the command to path.
func Build(path string, race bool) error {
	build := exec.Command("go", "build", fmt.Sprint("-race=", race), fmt.Sprint("-trimpath=", !race), "-o", path, "ztfs/cmd/ztfs")
	if !race { // Build as make does, to share its compiled packages.
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if said, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building ztfs: %w\n%s", err, said)
	}
	return nil
}

// Shell is a folder in which a test runs commands. Relative paths are within it.
type Shell struct {
	T   testing.TB
	Dir string
	// State holds the daemons' sockets and logs, and the race detector's reports.
	State string
	Env   []string

	mu      sync.Mutex
	daemons []*os.Process
}

// New returns a shell in a new folder. At the end of the test it ends every
// daemon and mount that is left, and fails the test if a daemon panicked or raced.
func New(t testing.TB) *Shell {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	state, err := os.MkdirTemp("", "ztfs-state-") //nolint:usetesting // A socket's path must be short.
	require.NoError(t, err)
	s := &Shell{T: t, Dir: dir, State: state, Env: append(os.Environ(),
		"PATH="+filepath.Dir(Binary)+":"+os.Getenv("PATH"), "LC_ALL=C", "ZTFS_STATE_DIR="+state,
		// These lead nowhere, so a test that starts no server reaches none.
		"HF_ENDPOINT=none://", "AWS_ENDPOINT_URL=none://", "AWS_ACCESS_KEY_ID=none", "AWS_SECRET_ACCESS_KEY=none", "AWS_EC2_METADATA_DISABLED=true",
		"GORACE=atexit_sleep_ms=0 log_path="+filepath.Join(state, "race"))}
	watchdog := time.AfterFunc(Deadline, func() {
		t.Error("the test passed its deadline")
		s.endDaemons()
	})
	t.Cleanup(func() {
		watchdog.Stop()
		s.endDaemons()
		races, _ := filepath.Glob(filepath.Join(state, "race*"))
		for _, report := range races {
			t.Error(string(s.Read(report)))
		}
		assert.NotContains(t, s.Log(), "goroutine ")
		assert.NoError(t, os.RemoveAll(state))
	})
	return s
}

// NewWithFUSE is [New] for a test that mounts. Without FUSE it skips, or fails if CI is set.
func NewWithFUSE(t testing.TB) *Shell {
	if err := fs.CheckFUSE(); err != nil {
		Unavailable(t, err.Error())
	}
	return New(t)
}

// Unavailable skips a test for want of something, or fails it if CI is set.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Need makes sure that a program is installed.
func (s *Shell) Need(program string) {
	if _, err := exec.LookPath(program); err != nil {
		Unavailable(s.T, program+" is not installed")
	}
}

// Path returns the absolute path of name.
func (s *Shell) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.Dir, name)
}

// Result is what a command did.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Command returns a shell script, ready to start. It stops at the first command that fails.
func (s *Shell) Command(script string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Deadline)
	s.T.Cleanup(cancel)
	command := exec.CommandContext(ctx, "sh", "-ec", script)
	command.Dir, command.Env, command.WaitDelay = s.Dir, s.Env, time.Second
	return command
}

// Try runs a shell script.
func (s *Shell) Try(script string) Result {
	s.T.Helper()
	var stdout, stderr bytes.Buffer
	command := s.Command(script)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil || command.ProcessState.Success() {
		require.NoError(s.T, err, script)
	}
	require.NotContains(s.T, stderr.String(), "goroutine ", script)
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// Run runs a shell script that must succeed.
func (s *Shell) Run(script string) Result {
	s.T.Helper()
	result := s.Try(script)
	require.Zero(s.T, result.Status, "%s\n%s", script, result.Stderr)
	return result
}

// Fails runs a shell script that must exit with the given status and mention each of words.
func (s *Shell) Fails(status int, script string, words ...string) {
	s.T.Helper()
	result := s.Try(script)
	require.Equal(s.T, status, result.Status, "%s\n%s", script, result.Stderr)
	for _, word := range words {
		require.Contains(s.T, result.Stderr, word, script)
	}
}

// JSON decodes what a script prints.
func (s *Shell) JSON(script string, value any) {
	s.T.Helper()
	require.NoError(s.T, json.Unmarshal([]byte(s.Run(script).Stdout), value))
}

// Mount runs `ztfs mount` with the given arguments, on dir, and returns the daemon.
func (s *Shell) Mount(arguments, dir string) *os.Process {
	s.T.Helper()
	s.Run("ztfs mount " + arguments + " " + dir)
	return s.Daemon(dir)
}

// Daemon returns the process that serves dir, and notes it to be ended with the test.
func (s *Shell) Daemon(dir string) *os.Process {
	s.T.Helper()
	var status struct{ Models []struct{ PID int } }
	s.JSON("ztfs status --json "+dir, &status)
	require.Positive(s.T, status.Models[0].PID)
	daemon, err := os.FindProcess(status.Models[0].PID)
	require.NoError(s.T, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.daemons = append(s.daemons, daemon)
	return daemon
}

// AwaitExit waits until a process has ended, even if nothing has reaped it.
func (s *Shell) AwaitExit(process *os.Process) {
	s.T.Helper()
	s.Await("the daemon ends", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", process.Pid))
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", process.Pid))
		return len(threads) == 0 || len(threads) == 1 && bytes.Contains(stat, []byte(") Z "))
	})
}

// Kill ends a daemon as a crash would.
func (s *Shell) Kill(daemon *os.Process) {
	s.T.Helper()
	_ = daemon.Kill() // It may have ended by itself.
	s.AwaitExit(daemon)
}

// Await waits until a condition holds.
func (s *Shell) Await(what string, holds func() bool) {
	s.T.Helper()
	for deadline := time.Now().Add(Deadline); !holds(); time.Sleep(time.Millisecond) {
		require.True(s.T, time.Now().Before(deadline), "waiting until %s", what)
	}
}

// Mounted reports whether dir is a ztfs mount, live or stale.
func (s *Shell) Mounted(dir string) bool {
	mount, err := fs.FindMount(s.Path(dir))
	return err == nil && mount != nil
}

func (s *Shell) endDaemons() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, daemon := range s.daemons {
		_ = daemon.Signal(syscall.SIGKILL)
	}
	s.daemons = nil
	mounts, _ := fs.Mounts()
	for _, mount := range slices.Backward(mounts) {
		if strings.HasPrefix(mount.Dir, s.Dir+"/") {
			assert.NoError(s.T, fs.Detach(mount.Dir))
		}
	}
}

// Log returns what the shell's background daemons have logged.
func (s *Shell) Log() string {
	text, _ := os.ReadFile(filepath.Join(s.State, fmt.Sprintf("ztfs-%d", os.Geteuid()), "ztfs.log"))
	return string(text)
}
