package mmapio

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// residentLimit bounds the pages that stay mapped behind a reader. They belong
// to the page cache, but their page tables are ours and they swell our RSS.
const residentLimit = 32 << 20

// mapping is a file in memory. While any of it is on loan, the file has a lock that other processes can see.
type mapping struct {
	once sync.Once
	data []byte       // nil if the file is not to be mapped
	lent atomic.Int64 // bytes handed out since the pages were last released

	mu    sync.Mutex
	loans int
}

// Lend returns a range of the file's mapping, or nil if it cannot. Call [File.Check]
// before using the bytes, and [File.Return] afterwards. They are for system calls alone: if
// the file is truncated the kernel gets EFAULT from them, where Go code would die of SIGBUS.
func (f *File) Lend(off, length int64) []byte {
	m := &f.mapping
	if f.mapped() == nil || !f.addLoan() {
		return nil
	}
	if m.lent.Add(length) > residentLimit {
		m.lent.Store(0)
		_ = unix.Madvise(m.data, unix.MADV_DONTNEED) // Only advice; a page in use faults back in.
	}
	return m.data[off : off+length]
}

// mapped returns nil if the file is not to be mapped.
func (f *File) mapped() []byte {
	m := &f.mapping
	m.once.Do(func() {
		if f.file != nil && locksAreCheap(f.fd) {
			m.data, _ = unix.Mmap(f.fd, 0, int(f.Size()), unix.PROT_READ, unix.MAP_SHARED)
		}
	})
	return m.data
}

func (f *File) addLoan() bool {
	m := &f.mapping
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.loans == 0 && setLoanLock(f.fd, unix.F_RDLCK) != nil {
		return false
	}
	m.loans++
	return true
}

// Return ends a loan.
func (f *File) Return() {
	m := &f.mapping
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.loans--; m.loans == 0 {
		_ = setLoanLock(f.fd, unix.F_UNLCK) // Closing the file unlocks it too.
	}
}

// AwaitLoans waits until no process has bytes of the file at path on loan. A writer that moves the
// file's time and then calls this is seen by no borrower, since all later ones fail their check.
func AwaitLoans(ctx context.Context, path string) error {
	f, err := openHeld(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for hasLoanLock(f.fd) {
		select {
		case <-ctx.Done():
			return fmt.Errorf("a mount of %s is stuck in a read; let it go on, or end it: %w", path, ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}
