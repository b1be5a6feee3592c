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

const (
	// stalledAfter stands in for the interrupt that the kernel never sends for read-ahead and O_DIRECT.
	stalledAfter = 500 * time.Millisecond
	// recheck is how often a stalled request looks whether anyone still waits for it.
	recheck = 50 * time.Millisecond
)

// interruptible answers without the data once a request's process wants out or the mount has gone.
// The kernel lets no process die while its request is with us, and a network may be away for long.
// Not every signal counts, since a failed read under a mapping is SIGBUS.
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
	case <-time.After(stalledAfter):
	}
	for !wantsOut(pid) && f.server.InodeNotify(fuse.FUSE_ROOT_ID, -1, 0).Ok() {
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

var pendingSignals = regexp.MustCompile(`(?:Sig|Shd)Pnd:\s*([0-9a-f]+)`)

// wantsOut reports whether a thread is dying, or has Ctrl-C to handle and is in a system call, which can
// fail harmlessly. Linux turns any fatal signal into a pending SIGKILL. A thread that we cannot see waits on.
func wantsOut(pid uint32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	var pending uint64
	for _, match := range pendingSignals.FindAllSubmatch(status, -1) {
		mask, _ := strconv.ParseUint(string(match[1]), 16, 64)
		pending |= mask
	}
	if isKilled := pending&(1<<(syscall.SIGKILL-1)) != 0; isKilled || pending&(1<<(syscall.SIGINT-1)) == 0 {
		return isKilled
	}
	call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", pid)) // Its number, or -1 in a page fault.
	return len(call) > 0 && '0' <= call[0] && call[0] <= '9'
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
