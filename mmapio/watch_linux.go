package mmapio

import (
	"encoding/binary"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// watch records whether a file has been written to. The Files of one inode share it.
type watch struct {
	id      int
	users   int
	written bool
}

// watches guards every watch, and finds them by their ids.
var watches = struct {
	sync.Mutex
	byID map[int]*watch
}{byID: map[int]*watch{}}

var inotify = sync.OnceValues(func() (int, error) { return unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK) })

// Watch makes [File.Check] also notice a writer that puts the file's time back, as cp -p does. The ctime
// alone cannot tell that from a chmod or a rename. Call it before the file is shared between goroutines.
// Ending a process that has watches takes some milliseconds, so brief readers do without.
func (f *File) Watch() {
	queue, err := inotify()
	if err != nil || f.watch != nil {
		return // Beyond the system's limits, size and time must do.
	}
	held, done, err := f.held()
	if err != nil {
		return
	}
	defer done()
	watches.Lock()
	defer watches.Unlock()
	var stat unix.Stat_t
	if unix.Fstat(held.fd, &stat) != nil {
		return
	}
	id, err := unix.InotifyAddWatch(queue, fmt.Sprintf("/proc/self/fd/%d", held.fd), unix.IN_MODIFY|unix.IN_ONESHOT)
	if err != nil {
		return
	}
	if watches.byID[id] == nil {
		watches.byID[id] = &watch{id: id}
	}
	f.watch, f.ctime = watches.byID[id], stat.Ctim
	f.watch.users++
}

// sawWrite takes in the events that are waiting, and reports whether w has had one.
func (w *watch) sawWrite() bool {
	queue, _ := inotify()
	watches.Lock()
	defer watches.Unlock()
	var event [unix.SizeofInotifyEvent]byte // An event of a file has no name.
	for {
		if n, _ := unix.Read(queue, event[:]); n < len(event) {
			return w.written
		}
		id, mask := int(binary.NativeEndian.Uint32(event[:])), binary.NativeEndian.Uint32(event[4:])
		if other := watches.byID[id]; other != nil && mask&unix.IN_MODIFY != 0 {
			other.written = true
		}
	}
}

func (w *watch) release() {
	queue, _ := inotify()
	watches.Lock()
	defer watches.Unlock()
	if w.users--; w.users == 0 {
		delete(watches.byID, w.id)
		_, _ = unix.InotifyRmWatch(queue, uint32(w.id)) // It is gone if it has fired.
	}
}
