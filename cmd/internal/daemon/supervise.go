package daemon

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"ztfs/fs"
	"ztfs/internal/printable"
)

const (
	// pollInterval is how often run and its daemon look at each other.
	pollInterval = 50 * time.Millisecond
	// lingering is how long the daemon gets to end once its mount is gone. It serves on while a process holds a file.
	lingering = 2 * time.Second
)

// StopWithParent makes the daemon of run unmount, and keep any changes, if run is killed.
func StopWithParent(parent int) {
	for os.Getppid() == parent {
		time.Sleep(pollInterval)
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
}

// Supervised is the mount that run has made. Its daemon is a child of this process.
type Supervised struct {
	log  *log.Logger
	made fs.MountEntry
	// client is dialled at the start, since the command may unmount or rename the folder.
	client *Client
	daemon *os.Process
	exited chan struct{}
}

// Supervise takes charge of the mount that [Spawn] has just made on dir.
func Supervise(dir string, log *log.Logger) (*Supervised, error) {
	entry, err := fs.FindMount(dir)
	if err != nil || entry == nil {
		return nil, errors.Join(err, fmt.Errorf("%s was unmounted before the command could start", dir))
	}
	m := &Supervised{log: log, made: *entry, client: Dial(entry), exited: make(chan struct{})}
	if m.client == nil {
		return nil, errors.Join(fmt.Errorf("the daemon of %s does not answer", dir), fs.Detach(dir))
	}
	if m.daemon, err = os.FindProcess(m.client.PID); err != nil {
		return nil, err
	}
	go func() {
		_, _ = m.daemon.Wait() // The log has the cause of a failure.
		close(m.exited)
	}()
	return m, nil
}

// entry returns nil once the mount is gone.
func (m *Supervised) entry() *fs.MountEntry {
	mounts, _ := fs.Mounts()
	// Its device may have gone to a new mount.
	ours := func(e fs.MountEntry) bool {
		return e.Device == m.made.Device && e.Source == m.made.Source && (m.alive() || e.Stale())
	}
	if i := slices.IndexFunc(mounts, ours); i >= 0 {
		return &mounts[i]
	}
	return nil
}

func (m *Supervised) alive() bool {
	select {
	case <-m.exited:
		return false
	default:
		return true
	}
}

// Signal passes a signal on to the daemon.
func (m *Supervised) Signal(signal os.Signal) { _ = m.daemon.Signal(signal) } // It may have ended.

// End takes the mount away, whatever happens. Its error tells of changes that were not packed.
func (m *Supervised) End(pack bool, progress fs.Progress) (*fs.Report, error) {
	defer m.client.Close()
	var refusal error
	if pack && m.entry() != nil {
		report, err := m.client.Unmount(Unmount{}, m.log, progress)
		if err == nil || m.entry() == nil {
			return report, err
		}
		refusal = err
	}
	if err := m.stop(); err != nil {
		return nil, err
	}
	return nil, m.reportChanges(refusal)
}

// stop has the daemon save its changes and detach.
func (m *Supervised) stop() error {
	if m.entry() != nil {
		m.Signal(syscall.SIGTERM)
	}
	for entry := m.entry(); entry != nil; entry = m.entry() {
		select {
		case <-m.exited:
			if entry = m.entry(); entry != nil {
				m.log.Printf("the daemon of %s had died; the mount is cleared", entry.Dir)
				return fs.Detach(entry.Dir)
			}
		case <-time.After(pollInterval):
		}
	}
	select {
	case <-m.exited:
	case <-time.After(lingering):
	}
	return nil
}

// reportChanges says what is pending. refusal is why the daemon would not pack, if it was asked to.
func (m *Supervised) reportChanges(refusal error) error {
	if m.client.Access == fs.ReadOnly.String() {
		return nil
	}
	file := m.client.File
	pending, err := fs.Recover(context.Background(), file, m.log)
	switch {
	case err != nil, pending == nil && file == m.client.Source:
		return err
	case pending == nil: // The new container is not written, even if nothing was edited.
		return refusal
	case pending.Active && pending.MountPoint != m.made.Dir:
		return nil // They are those of another mount of the same file.
	case !pending.Active && pending.Empty() && pending.Damage == "":
		// --create and --output have a staging folder from the start, which would be in the way of a second try.
		return errors.Join(refusal, fs.DiscardLeftovers(file))
	}
	return errors.Join(refusal, fmt.Errorf("the changes are kept, and not packed: `ztfs commit %s` packs them, "+
		"`ztfs mount --resume` shows them, and `ztfs discard` drops them", printable.Argument(file)))
}
