package main

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
)

// The exit statuses that a shell gives for a command.
const (
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128 // plus the signal's number
)

// runCommand is mountCommand with more around it, so that it has the same flags. The daemon is a
// process of its own: one that starts a program from its own mount can deadlock.
func runCommand() *cobra.Command {
	command := mountCommand()
	command.Use, command.Short = "run SOURCE DIR [flags] -- COMMAND...", "Mount, run a command, and unmount"
	command.Long = `Mount SOURCE on DIR, run COMMAND, unmount, and exit with the status of COMMAND.
Changes are packed if it succeeded, and are otherwise kept for "ztfs commit".
Signals are passed on to COMMAND.`
	command.Example = "  ztfs run model.gguf m -- llama-cli -m m/.as/q8_0/.export/model.gguf"
	command.Args = func(_ *cobra.Command, args []string) error {
		dash := command.ArgsLenAtDash()
		if dash < 0 || dash == len(args) {
			return errors.New("COMMAND is missing; it goes after --")
		}
		return operands("SOURCE", "DIR")(command, args[:dash])
	}
	flags, mount := command.Flags(), command.RunE
	flags.Lookup("quiet").Hidden, flags.Lookup("foreground").Hidden = true, true
	command.RunE = action(func(args []string) error {
		if err := errors.Join(flags.Set("quiet", "true"), flags.Set("foreground", "false")); err != nil {
			return err
		}
		if daemon.IsChild() {
			go daemon.StopWithParent(os.Getppid())
			return mount(command, args[:2])
		}
		dir, err := fs.MountPoint(args[1])
		if err != nil {
			return err
		}
		if _, err := os.Lstat(dir); errors.Is(err, os.ErrNotExist) {
			defer syscall.Rmdir(dir) //nolint:errcheck // It stays if anything has been put there.
		}
		if err := mount(command, args[:2]); err != nil {
			return err
		}
		return runInMount(dir, args[2:])
	})
	return command
}

func runInMount(dir string, words []string) error {
	// The signals stay caught until the mount is gone. One that is ignored, as under nohup, stays so for the command.
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM,
	} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)
	mount, err := daemon.Supervise(dir, messages)
	if err != nil {
		return err
	}
	status := execute(words, signals)
	go func() {
		for received := range signals {
			if received == syscall.SIGTERM || received == syscall.SIGHUP {
				mount.Signal(received) // That stops the pack.
			}
		}
	}()
	bar := progress{label: "packing"}
	report, err := mount.End(status == 0, bar.update)
	bar.clear()
	err = printReport(messages.Writer(), report, err)
	if status != 0 {
		return exitError{status, err}
	}
	return err
}

// execute runs a command, passes signals on to it, and returns its status as a shell would.
func execute(words []string, signals <-chan os.Signal) int {
	child := exec.Command(words[0], words[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := child.Start(); err != nil {
		messages.Print("cannot run the command: ", err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
			return exitNotFound
		}
		return exitCannotRun
	}
	ended := make(chan error)
	go func() { ended <- child.Wait() }()
	for {
		select {
		case received := <-signals:
			if !fromKeyboard(received) {
				_ = child.Process.Signal(received) // It may have just ended.
			}
		case <-ended:
			if status := child.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return exitSignal + int(status.Signal())
			}
			return child.ProcessState.ExitCode()
		}
	}
}

// fromKeyboard guesses that a terminal sent the signal, and so to the command too. Many programs
// take a second Ctrl-C as an order to quit without saving.
func fromKeyboard(received os.Signal) bool {
	if received != syscall.SIGINT && received != syscall.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == os.Getpid()
}
