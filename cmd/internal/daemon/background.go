package daemon

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// Go cannot fork, so the command starts itself again, with this variable set and
// a pipe on this descriptor. Until it is ready, the child shares standard error.
const (
	childVariable = "ZTFS_BACKGROUND_CHILD"
	readyFD       = 3
)

// ErrReported is a failure that the child has explained already.
var ErrReported = errors.New("the daemon could not start")

// IsChild reports whether this process was started by [Spawn].
func IsChild() bool { return os.Getenv(childVariable) != "" }

// Spawn runs this command again in the background, and returns when it has mounted.
func Spawn() error {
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
	if n, _ := ready.Read(make([]byte, 1)); n == 1 {
		return child.Process.Release()
	}
	if err := child.Wait(); child.ProcessState.ExitCode() != 1 {
		return fmt.Errorf("the daemon died while mounting: %w", err)
	}
	return ErrReported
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
