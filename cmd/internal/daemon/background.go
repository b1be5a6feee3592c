package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"ztfs/mmapio"

	"golang.org/x/sys/unix"
)

// Go cannot fork, so the command starts itself again, with this variable set and
// a pipe on this descriptor. Until it is ready, the child shares standard error.
const (
	childVariable = "ZTFS_BACKGROUND_CHILD"
	readyFD       = 3
)

// ExitTemporary is the exit status for a failure that may pass: EX_TEMPFAIL of sysexits.h.
const ExitTemporary = 75

// MayPass reports whether the same call may succeed later. A file that a server
// denies or has removed in mid-read is not damaged, but waiting will not bring it back.
func MayPass(err error) bool {
	return errors.Is(err, mmapio.ErrTemporary) && !errors.Is(err, os.ErrPermission) && !errors.Is(err, os.ErrNotExist)
}

// ReportedError is a failure that the child has explained already.
type ReportedError struct{ Status int }

func (ReportedError) Error() string { return "the daemon could not start" }

// IsChild reports whether this process was started by [Spawn].
func IsChild() bool { return os.Getenv(childVariable) != "" }

// Spawn runs this command again in the background, and returns when it has mounted.
// If ctx ends first, so does the child, which a terminal's Ctrl-C does not reach.
func Spawn(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	ready, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	child := &exec.Cmd{
		Path: program, Args: os.Args, Env: append(os.Environ(), childVariable+"=1"),
		Stderr: os.Stderr, ExtraFiles: []*os.File{childEnd}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := errors.Join(child.Start(), childEnd.Close()); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = child.Process.Signal(syscall.SIGTERM) })
	defer stop()
	if n, _ := ready.Read(make([]byte, 1)); n == 1 && stop() {
		return child.Process.Release()
	}
	err = child.Wait()
	if status := child.ProcessState.ExitCode(); status == 1 || status == ExitTemporary {
		return ReportedError{status}
	}
	return fmt.Errorf("the daemon died while mounting: %w", err)
}

// leaveParent lets go of the caller's working directory and standard error, on
// which a shell's $(...) would wait for ever, and reports that the mount is ready.
// It fails if the parent has been interrupted meanwhile.
func leaveParent(logFile *os.File) error {
	if err := errors.Join(os.Chdir("/"), unix.Dup2(int(logFile.Fd()), syscall.Stderr)); err != nil {
		return err
	}
	ready := os.NewFile(readyFD, "ready")
	_, err := ready.Write([]byte{1})
	return errors.Join(err, ready.Close())
}
