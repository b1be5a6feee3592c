package fusefs

import (
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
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

// await runs work that may take long, such as a download or the decoding of a whole file. The kernel lets
// no process die while its request is with us, so await returns EINTR once the process wants out or the mount
// has gone. If work then succeeds after all, undo runs. Not every signal counts, since a failed read under a
// mapping is SIGBUS.
//
// go-fuse reuses a request after its answer, so work must use copies of the arguments.
func (f *filesystem) await(interrupt <-chan struct{}, pid uint32, work func() fuse.Status, undo func()) fuse.Status {
	done := make(chan fuse.Status, 1)
	go func() {
		defer func() { // go-fuse does this only for its own goroutines.
			if cause := recover(); cause != nil {
				f.tree.Log.Printf("panic: %v\n%s", cause, debug.Stack())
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
	for !wantsOut(pid) && f.connected() {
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

// connected reports whether the kernel still has the mount.
func (f *filesystem) connected() bool { return f.server.InodeNotify(fuse.FUSE_ROOT_ID, -1, 0).Ok() }

// serve returns when the mount has gone. go-fuse would also wait for the reads that are still
// being computed, though nobody is left to take their bytes.
func (f *filesystem) serve() {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		f.server.Serve()
	}()
	for {
		select {
		case <-answered:
			return
		case <-time.After(stalledAfter):
			if f.reads.Load() > 0 && !f.connected() {
				return
			}
		}
	}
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
