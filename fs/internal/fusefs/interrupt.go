package fusefs

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// recheck is how often an interrupted request looks whether anyone still waits for it.
const recheck = 50 * time.Millisecond

// interruptible answers without the data once a request's process is dying or the mount has gone.
// The kernel lets no process die while its request is with us, and a network may be away for long.
// Other signals change nothing, since a failed read under a mapping is SIGBUS.
//
// A request runs on copies of its arguments, which go-fuse reuses after the answer.
type interruptible struct {
	fuse.RawFileSystem
	server *fuse.Server
}

func (f *interruptible) Init(server *fuse.Server) {
	f.server = server
	f.RawFileSystem.Init(server)
}

// await reports whether work ended in time. Otherwise undo runs when it does.
func (f *interruptible) await(interrupt <-chan struct{}, pid uint32, work, undo func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-interrupt:
	}
	for !isDying(pid) && f.server.InodeNotify(fuse.FUSE_ROOT_ID, -1, 0).Ok() {
		select {
		case <-done:
			return true
		case <-time.After(recheck):
		}
	}
	go func() {
		<-done
		undo()
	}()
	return false
}

var pendingSignals = regexp.MustCompile(`SigPnd:\s*([0-9a-f]+)`)

// isDying relies on Linux, which turns any fatal signal into a pending SIGKILL for each thread.
func isDying(pid uint32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // One that we cannot see is taken to live.
	match := pendingSignals.FindSubmatch(status)
	if match == nil {
		return false
	}
	mask, _ := strconv.ParseUint(string(match[1]), 16, 64)
	return mask&(1<<(syscall.SIGKILL-1)) != 0
}

func (f *interruptible) Lookup(interrupt <-chan struct{}, header *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	var (
		entry  fuse.EntryOut
		status fuse.Status
	)
	in, name := *header, strings.Clone(name)
	if !f.await(interrupt, in.Pid, func() { status = f.RawFileSystem.Lookup(nil, &in, name, &entry) }, func() {
		if status.Ok() && entry.NodeId != 0 {
			f.Forget(entry.NodeId, 1)
		}
	}) {
		return fuse.EINTR
	}
	*out = entry
	return status
}

func (f *interruptible) Open(interrupt <-chan struct{}, request *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	var (
		opened fuse.OpenOut
		status fuse.Status
	)
	in := *request
	if !f.await(interrupt, in.Pid, func() { status = f.RawFileSystem.Open(nil, &in, &opened) }, func() {
		if status.Ok() {
			f.Release(nil, &fuse.ReleaseIn{InHeader: in.InHeader, Fh: opened.Fh, Flags: in.Flags})
		}
	}) {
		return fuse.EINTR
	}
	*out = opened
	return status
}

var readBuffers = sync.Pool{New: func() any { return new([maxRequest]byte) }}

// Read copies the data to go-fuse's own buffer. A result could not keep ours, since go-fuse calls its Done before it has sent the bytes.
func (f *interruptible) Read(interrupt <-chan struct{}, request *fuse.ReadIn, dest []byte) (fuse.ReadResult, fuse.Status) {
	var (
		result fuse.ReadResult
		status fuse.Status
	)
	in, buffer := *request, readBuffers.Get().(*[maxRequest]byte)
	release := func() {
		if result != nil {
			result.Done()
		}
		readBuffers.Put(buffer)
	}
	if !f.await(interrupt, in.Pid, func() { result, status = f.RawFileSystem.Read(nil, &in, buffer[:in.Size]) }, release) {
		return nil, fuse.EINTR
	}
	defer release()
	if !status.Ok() {
		return nil, status
	}
	data, status := result.Bytes(dest)
	return fuse.ReadResultData(dest[:copy(dest, data)]), status
}
