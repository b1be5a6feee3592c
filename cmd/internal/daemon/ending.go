package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"ztfs/fs"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

const (
	// heldElsewhere is how long serving may go on after an unmount before the caller is told why.
	heldElsewhere = 2 * time.Second
	// cleanupPatience is how long a pack that is stopped gets to remove its temporary files.
	cleanupPatience = 3 * time.Second
)

var errStopped = errors.New("stopped by a signal")

// volume and server are what the rules of this file need of [fs.Editor] and [fs.Server].
type (
	volume interface {
		File() string
		Dirty() bool
		Sync() error
		Preview(fs.Request) (warnings []string, err error)
		Pack(fs.Request, fs.Progress) (*fs.Report, error)
		Discard() error
	}
	server interface {
		Done() <-chan struct{}
		Unmount() error
		Detach() error
		Aborted() error
		MountPoint() string
	}
)

// ending decides when a mount ends, and whether its changes are packed, kept or dropped.
type ending struct {
	config *Config
	volume volume
	server server

	signals <-chan os.Signal
	// cancel makes the volume's work fail.
	cancel func()

	callers []*caller // the commands that wait for the end
	decided *Unmount  // what becomes of the changes, once a command has said
	keep    bool      // the changes are to stay staged
	// abandoned says that work on the volume was stopped, and has not returned.
	abandoned bool
}

// await answers signals and commands until serving has ended.
func (e *ending) await(callers <-chan *caller) {
	var slow <-chan time.Time
	for {
		select {
		case <-e.server.Done():
			return
		case received := <-e.signals:
			if received != syscall.SIGINT {
				e.stopAndKeep()
			} else if err := e.server.Unmount(); err != nil {
				e.config.Log.Print(err)
			}
		case c := <-callers:
			e.answer(c)
			if len(e.callers) > 0 {
				slow = time.After(heldElsewhere)
			}
		case <-slow:
			e.tell(event{Notice: "unmounted, but another mount namespace still holds it; " +
				"any changes are packed when that ends"})
			if !e.volume.Dirty() && e.decided.Output == "" {
				e.dismiss(nil, nil)
			}
		}
	}
}

func (e *ending) answer(c *caller) {
	if c.Preview {
		c.end(e.untilStopped(e.preview, e.stopAndKeep))
		return
	}
	if err := e.unmountFor(c.Unmount); err != nil {
		c.end(nil, err)
		return
	}
	e.callers = append(e.callers, c)
	if other := e.server.MountPoint(); other != "" {
		// The caller may be the one who is to unmount that next.
		e.tell(event{Notice: fmt.Sprintf("unmounted, but the bind mount %s still holds it; "+
			"any changes wait for `ztfs umount %s`", other, printable.Argument(other))})
		e.dismiss(nil, nil)
	}
}

// dismiss gives the waiting commands their result.
func (e *ending) dismiss(report *fs.Report, failure error) {
	for _, c := range e.callers {
		c.end(report, failure)
	}
	e.callers = nil
}

// untilStopped runs work that may take long. SIGTERM or SIGHUP calls stop, and cuts the wait short.
func (e *ending) untilStopped(work func() (*fs.Report, error), stop func()) (*fs.Report, error) {
	var report *fs.Report
	var overdue <-chan time.Time
	done := make(chan error, 1)
	go func() {
		var err error
		report, err = work()
		done <- err
	}()
	for {
		select {
		case err := <-done:
			return report, err
		case received := <-e.signals:
			if received != syscall.SIGINT && overdue == nil {
				stop()
				overdue = time.After(cleanupPatience)
			}
		case <-overdue:
			e.abandoned = true
			return nil, errStopped
		}
	}
}

func (e *ending) tell(what event) {
	for _, c := range e.callers {
		c.send(what)
	}
}

func (e *ending) preview() (*fs.Report, error) {
	if !e.volume.Dirty() {
		return nil, nil
	}
	warnings, err := e.volume.Preview(fs.Request{})
	return &fs.Report{Warnings: warnings}, err
}

func (e *ending) unmountFor(u Unmount) error {
	// A plain request binds no later one, once its caller has left.
	settled := e.decided != nil && (len(e.callers) > 0 || e.decided.Discard || e.decided.Output != "")
	switch {
	case settled && (u.Discard || u.Output != ""):
		return errors.New("an earlier `ztfs umount` has decided what becomes of the changes; " +
			"unmount this without --discard or --output")
	case settled:
		return e.server.Unmount()
	case !u.Discard && !u.Unchecked && (e.volume.Dirty() || u.Output != ""):
		_, err := e.untilStopped(func() (*fs.Report, error) { return nil, e.check(u.Request) }, e.stopAndKeep)
		if e.keep {
			return e.stopped()
		} else if err != nil {
			return mmapio.Mark(errRefused, err)
		}
	}
	if err := e.server.Unmount(); err != nil {
		return err
	}
	e.decided = &u
	return nil
}

func (e *ending) stopped() error {
	return fmt.Errorf("%w; `ztfs commit %s` packs any changes", errStopped, printable.Argument(e.volume.File()))
}

// check syncs while the mount is still there: on a failing disk, the changes may be readable only there.
func (e *ending) check(request fs.Request) error {
	if err := e.volume.Sync(); err != nil && request.Output == "" {
		return fmt.Errorf("saving the changes: %w; pack them to another disk with --output", err)
	}
	_, err := e.volume.Preview(request)
	return err
}

// stopAndKeep is for a shutdown, when there may be no time for a pack.
func (e *ending) stopAndKeep() {
	e.keep = true
	if err := errors.Join(e.volume.Sync(), e.server.Detach()); err != nil {
		e.config.Log.Print(err)
	}
}

// finish runs after the last request, since writes through a mapping can arrive after close.
func (e *ending) finish() (*fs.Report, error) {
	v, asked := e.volume, len(e.callers) > 0
	var u Unmount
	if e.decided != nil {
		u = *e.decided
	}
	if u.Discard {
		return nil, v.Discard()
	} else if !v.Dirty() && u.Output == "" {
		return nil, nil
	}
	remedy := fmt.Sprintf("`ztfs commit %s` packs any changes", printable.Argument(v.File()))
	if err := e.server.Aborted(); err != nil {
		err = fmt.Errorf("%w\nstopped without packing; %s as they are, and `ztfs mount --resume` shows them",
			err, remedy)
		e.config.Record(v.File(), nil, err)
		if asked {
			return nil, err
		}
		e.config.Log.Print(err)
		return nil, nil
	}
	if e.keep && !asked {
		e.config.Log.Print("stopped without packing; ", remedy)
		return nil, nil
	}
	callers := e.callers
	report, err := e.untilStopped(func() (*fs.Report, error) {
		return v.Pack(u.Request, func(done, total int64) {
			for _, c := range callers {
				c.send(event{Done: done, Total: total})
			}
			e.config.Progress(done, total)
		})
	}, e.cancel)
	if errors.Is(err, errStopped) || errors.Is(err, context.Canceled) {
		err = e.stopped()
		e.config.Record(v.File(), nil, err)
	}
	return report, err
}
