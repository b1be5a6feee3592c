package fusefs

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/debug"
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
	log    *log.Logger
}

func (f *interruptible) Init(server *fuse.Server) {
	f.server = server
	f.RawFileSystem.Init(server)
}

// await returns the status of work, or EINTR if it gives up waiting. Then undo runs if work succeeds after all.
func (f *interruptible) await(interrupt <-chan struct{}, pid uint32, work func() fuse.Status, undo func()) fuse.Status {
	done := make(chan fuse.Status, 1)
	go func() {
		defer func() { // go-fuse does this only for its own goroutines.
			if cause := recover(); cause != nil {
				f.log.Printf("panic: %v\n%s", cause, debug.Stack())
				done <- fuse.EIO
			}
		}()
		done <- work()
	}()
	select {
	case status := <-done:
		return status
	case <-interrupt:
	case <-time.After(stalledAfter):
	}
	for !wantsOut(pid) && f.server.InodeNotify(fuse.FUSE_ROOT_ID, -1, 0).Ok() {
		select {
		case status := <-done:
			return status
		case <-time.After(recheck):
		}
	}
	go func() {
		if status := <-done; status.Ok() {
			undo()
		}
	}()
	return fuse.EINTR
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
	var entry fuse.EntryOut
	in, name := *header, strings.Clone(name)
	status := f.await(interrupt, in.Pid,
		func() fuse.Status { return f.RawFileSystem.Lookup(nil, &in, name, &entry) },
		func() { f.Forget(entry.NodeId, 1) })
	if status.Ok() {
		*out = entry
	}
	return status
}

func (f *interruptible) Open(interrupt <-chan struct{}, request *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	var opened fuse.OpenOut
	in := *request
	status := f.await(interrupt, in.Pid,
		func() fuse.Status { return f.RawFileSystem.Open(nil, &in, &opened) },
		func() { f.Release(nil, &fuse.ReleaseIn{InHeader: in.InHeader, Fh: opened.Fh, Flags: in.Flags}) })
	if status.Ok() {
		*out = opened
	}
	return status
}

var readBuffers = sync.Pool{New: func() any { return new([maxRequest]byte) }}

// Read copies the data to go-fuse's own buffer, unless it is mapped: only the kernel may touch that.
func (f *interruptible) Read(interrupt <-chan struct{}, request *fuse.ReadIn, dest []byte) (fuse.ReadResult, fuse.Status) {
	var result fuse.ReadResult
	in, buffer := *request, readBuffers.Get().(*[maxRequest]byte)
	status := f.await(interrupt, in.Pid, func() (status fuse.Status) {
		result, status = f.RawFileSystem.Read(nil, &in, buffer[:in.Size])
		return status
	}, func() { result.Done() })
	if !status.Ok() {
		return nil, status // The read may still be filling the buffer.
	}
	defer readBuffers.Put(buffer)
	if _, mapped := result.(uncopiedReply); mapped {
		return result, status
	}
	defer result.Done()
	data, status := result.Bytes(dest)
	return fuse.ReadResultData(dest[:copy(dest, data)]), status
}
