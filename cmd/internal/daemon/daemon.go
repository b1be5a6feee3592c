// Package daemon is the life cycle of a mount's process: going to the
// background, signals, the socket by which commands reach it, and the final pack.
package daemon

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"ztfs/fs"
	"ztfs/internal/printable"
)

// Config describes a mount.
type Config struct {
	fs.Options
	fs.MountOptions
	// LogFile is an absolute path, or empty for the default.
	LogFile string
	// Ready is called once the mount serves, while standard error is still the caller's.
	Ready func(*fs.Editor)
	// Progress follows a pack that no command waits for.
	Progress fs.Progress
}

type daemon struct {
	Config
	ending
}

// Run mounts, serves until unmounted, and packs. The report is nil if there was nothing to pack.
func Run(config Config) (*fs.Report, error) {
	if IsChild() {
		syscall.CloseOnExec(readyFD)
	}
	config.Record = Recorder(config.MountPoint)
	d := &daemon{Config: config}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	v, err := fs.Edit(ctx, config.Options)
	if err != nil {
		return nil, err
	}
	d.ending = ending{volume: v, config: &d.Config, cancel: cancel}
	var report *fs.Report
	if err = d.serve(v); err == nil {
		report, err = d.finish()
	}
	if !d.abandoned { // Otherwise the process ends under the work, which is as safe as a crash.
		err = errors.Join(err, v.Close())
	}
	d.dismiss(report, err)
	return report, err
}

func (d *daemon) serve(v *fs.Editor) error {
	stateDir, err := ownStateDir()
	if err != nil {
		return err
	}

	// The signals stay caught through the pack. SIGPIPE would kill us for a closed terminal.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Ignore(syscall.SIGPIPE)

	server, err := v.Mount(d.MountPoint, d.MountOptions, stateDir, d.LogFile)
	if err != nil {
		return err
	}
	d.server = server
	listener, err := listen(stateDir, server.Device())
	if err != nil {
		return errors.Join(err, server.Detach())
	}
	defer listener.Close()
	logFile, err := d.openLog()
	if err != nil {
		return errors.Join(err, d.server.Detach())
	}
	info := Info{
		PID: os.Getpid(), Source: v.Source(), File: v.File(), Access: v.Access().String(), LeftOut: v.LeftOut(),
	}
	if v.Access() != fs.ReadOnly {
		appendHistory(Outcome{File: v.File(), MountPoint: d.MountPoint, Mounted: true})
	}
	d.Ready(v)
	if logFile != nil {
		info.Log = logFile.Name()
		d.logTo(logFile)
	}
	callers := make(chan *caller)
	go accept(listener, func() Info {
		now := info
		now.Fetched = v.Fetched()
		return now
	}, callers, d.server.Done())
	if IsChild() && leaveParent(logFile) != nil {
		d.stopAndKeep()
	}
	tuneRuntime()
	d.signals = signals
	d.await(callers)
	return nil
}

// ballast is never touched, so it takes no memory. It keeps the collector from running all the time
// on the small heap of a small model, and from emptying the pools of request buffers when it does.
var ballast []byte //nolint:unused // Only its size matters.

// tuneRuntime suits Go's defaults to serving, unless the user has chosen.
func tuneRuntime() {
	if os.Getenv("GOGC") == "" {
		// From here on the heap is the index and the cache, and Go would let garbage double them.
		debug.SetGCPercent(30)
		ballast = make([]byte, 32<<20)
	}
	if os.Getenv("GOMAXPROCS") == "" {
		// Threads that wait on the FUSE device hold their slots, and without a spare
		// one the scheduler keeps waking up to take them away.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
}

// openLog returns nil if standard error will do.
func (d *daemon) openLog() (*os.File, error) {
	switch {
	case d.LogFile != "":
		return openLog(d.LogFile)
	case IsChild():
		return openStateLog("ztfs.log")
	}
	return nil, nil
}

func (d *daemon) logTo(file *os.File) {
	if IsChild() {
		d.Log.SetOutput(printable.Writer(file))
	} else {
		d.Log.SetOutput(io.MultiWriter(d.Log.Writer(), printable.Writer(file)))
	}
	d.Log.SetPrefix(d.MountPoint + ": ")
	d.Log.SetFlags(log.LstdFlags | log.Lmsgprefix)
}
