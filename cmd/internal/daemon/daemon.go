// Package daemon is the life cycle of a mount's process: going to the
// background, signals, the socket by which commands reach it, and the final pack.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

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
	Ready func(*fs.Volume)
	// Progress follows a pack that no command waits for.
	Progress fs.Progress
}

// heldElsewhere is how long serving may go on after an unmount before the caller is told why.
const heldElsewhere = 2 * time.Second

type daemon struct {
	Config
	volume *fs.Volume
	server *fs.Server

	caller *caller // who asked for the unmount, if anyone did
	keep   bool    // the changes are to stay staged
}

// Run mounts, serves until unmounted, and packs. The report is nil if there was nothing to pack.
func Run(config Config) (*fs.Report, error) {
	if IsChild() {
		syscall.CloseOnExec(readyFD)
	}
	config.Record = Recorder(config.MountPoint)
	d := &daemon{Config: config}
	var err error
	if d.volume, err = fs.Open(context.Background(), config.Options); err != nil {
		return nil, err
	}
	var report *fs.Report
	if err = d.serve(); err == nil {
		report, err = d.finish()
	}
	err = errors.Join(err, d.volume.Close())
	d.caller.end(report, err)
	return report, err
}

func (d *daemon) serve() error {
	v := d.volume
	listener, err := listen(d.MountPoint)
	if err != nil {
		return err
	}
	defer listener.Close()

	// The signals stay caught through the pack. SIGPIPE would kill us for a closed terminal.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Ignore(syscall.SIGPIPE)

	if d.server, err = v.Mount(d.MountPoint, d.MountOptions, listener.Addr().String(), d.LogFile); err != nil {
		return err
	}
	logFile, err := d.openLog()
	if err != nil {
		return errors.Join(err, d.server.Detach())
	}
	info := Info{PID: os.Getpid(), Source: v.Source(), File: v.File(), Access: v.Access().String()}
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
	d.await(signals, callers)
	return nil
}

// tuneRuntime suits Go's defaults to serving, unless the user has chosen.
func tuneRuntime() {
	if os.Getenv("GOGC") == "" {
		// From here on the heap is the index and the cache, and Go would let garbage double them.
		debug.SetGCPercent(30)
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

func (d *daemon) await(signals <-chan os.Signal, callers <-chan *caller) {
	var slow <-chan time.Time
	for {
		select {
		case <-d.server.Done():
			return
		case received := <-signals:
			if received != syscall.SIGINT {
				d.stopAndKeep()
			} else if err := d.server.Unmount(); err != nil {
				d.Log.Print(err)
			}
		case c := <-callers:
			if err := d.unmountFor(c); err != nil {
				c.end(nil, err)
			} else {
				d.caller, slow = c, time.After(heldElsewhere)
			}
		case <-slow:
			d.caller.send(event{Notice: "unmounted, but a bind mount or another mount namespace still holds it; " +
				"any changes are packed when that ends"})
			if !d.volume.Dirty() {
				d.caller.end(nil, nil)
				d.caller = nil
			}
		}
	}
}

func (d *daemon) unmountFor(c *caller) error {
	if !c.Discard && (d.volume.Dirty() || c.Output != "") {
		if err := d.volume.Check(c.Request); err != nil {
			return fmt.Errorf("%w\n%s stays mounted: mend this and try again, or drop the changes with `ztfs umount --discard`", err, d.MountPoint)
		}
	}
	return d.server.Unmount()
}

// stopAndKeep is for a shutdown, when there may be no time for a pack.
func (d *daemon) stopAndKeep() {
	d.keep = true
	if err := errors.Join(d.volume.Sync(), d.server.Detach()); err != nil {
		d.Log.Print(err)
	}
}

// finish runs after the last request, since writes through a mapping can arrive after close.
func (d *daemon) finish() (*fs.Report, error) {
	v := d.volume
	var request Unmount
	if d.caller != nil {
		request = d.caller.Unmount
	}
	switch {
	case request.Discard:
		return nil, v.Discard()
	case !v.Dirty() && request.Output == "":
		return nil, nil
	case d.caller == nil && (d.keep || d.server.Aborted() != nil):
		d.Log.Printf("stopped without packing; `ztfs commit %s` packs any changes", printable.Argument(v.File()))
		return nil, nil
	}
	return v.Pack(request.Request, func(done, total int64) {
		d.caller.send(event{Done: done, Total: total})
		d.Progress(done, total)
	})
}
