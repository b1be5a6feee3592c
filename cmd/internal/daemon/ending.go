package daemon

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"ztfs/fs"
	"ztfs/internal/printable"
)

// heldElsewhere is how long serving may go on after an unmount before the caller is told why.
const heldElsewhere = 2 * time.Second

// volume and server are what the rules of this file need of [fs.Volume] and [fs.Server].
type (
	volume interface {
		File() string
		Dirty() bool
		Sync() error
		Preview() (warnings []string, err error)
		Check(fs.Request) error
		Pack(fs.Request, fs.Progress) (*fs.Report, error)
		Discard() error
	}
	server interface {
		Done() <-chan struct{}
		Unmount() error
		Detach() error
		Aborted() error
	}
)

// ending decides when a mount ends, and whether its changes are packed, kept or dropped.
type ending struct {
	config *Config
	volume volume
	server server

	callers []*caller // the commands that wait for the end; the first one's request holds
	keep    bool      // the changes are to stay staged
}

// await answers signals and commands until serving has ended.
func (e *ending) await(signals <-chan os.Signal, callers <-chan *caller) {
	var slow <-chan time.Time
	for {
		select {
		case <-e.server.Done():
			return
		case received := <-signals:
			if received != syscall.SIGINT {
				e.stopAndKeep()
			} else if err := e.server.Unmount(); err != nil {
				e.config.Log.Print(err)
			}
		case c := <-callers:
			if c.Preview {
				c.end(e.preview())
			} else if err := e.unmountFor(c.Unmount); err != nil {
				c.end(nil, err)
			} else {
				e.callers, slow = append(e.callers, c), time.After(heldElsewhere)
			}
		case <-slow:
			e.tell(event{Notice: "unmounted, but a bind mount or another mount namespace still holds it; " +
				"any changes are packed when that ends"})
			if !e.volume.Dirty() && e.callers[0].Output == "" {
				for _, c := range e.callers {
					c.end(nil, nil)
				}
				e.callers = nil
			}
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
	warnings, err := e.volume.Preview()
	return &fs.Report{Warnings: warnings}, err
}

func (e *ending) unmountFor(u Unmount) error {
	switch {
	case len(e.callers) > 0 && (u.Discard || u.Output != ""):
		return errors.New("an earlier `ztfs umount` has decided what becomes of the changes; unmount this without --discard or --output")
	case len(e.callers) > 0, u.Discard, u.Unchecked, !e.volume.Dirty() && u.Output == "":
	default:
		if err := e.check(u.Request); err != nil {
			return fmt.Errorf("%w\n%s stays mounted: mend this and try again, or drop the changes with `ztfs umount --discard`", err, e.config.MountPoint)
		}
	}
	return e.server.Unmount()
}

// check syncs while the mount is still there: on a failing disk, it may be the only place where the changes can be read.
func (e *ending) check(request fs.Request) error {
	if err := e.volume.Sync(); err != nil && request.Output == "" {
		return fmt.Errorf("saving the changes: %w; pack them to another disk with --output", err)
	}
	return e.volume.Check(request)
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
	if asked {
		u = e.callers[0].Unmount
	}
	if u.Discard {
		return nil, v.Discard()
	} else if !v.Dirty() && u.Output == "" {
		return nil, nil
	}
	remedy := fmt.Sprintf("`ztfs commit %s` packs any changes", printable.Argument(v.File()))
	if err := e.server.Aborted(); err != nil {
		err = fmt.Errorf("%w\nstopped without packing; %s as they are, and `ztfs mount --resume` shows them", err, remedy)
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
	return v.Pack(u.Request, func(done, total int64) {
		e.tell(event{Done: done, Total: total})
		e.config.Progress(done, total)
	})
}
