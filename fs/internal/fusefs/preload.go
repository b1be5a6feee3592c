package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// hugePage is how much one core decodes at a time, so that no two wait for the same page.
const hugePage = 2 << 20

// preloader decodes files into memory. It evicts none: a model that is read again and again would
// lose each file just before its turn. A copy goes when the kernel forgets its inode.
type preloader struct {
	memory  *os.File // the root of a tmpfs that is mounted nowhere
	sources []*mmapio.File
	limit   int64
	log     *log.Logger

	mu       sync.Mutex
	used     int64
	toldFull bool
}

func newPreloader(options Options, log *log.Logger) (*preloader, error) {
	memory, err := openMemory()
	if err != nil {
		return nil, fmt.Errorf("making a tmpfs: %w", err)
	}
	return &preloader{memory: memory, sources: options.Sources, limit: cmp.Or(options.PreloadSize, machineMemory()/2), log: log}, nil
}

// backWithCopy leaves out a small file, which its first open puts in the kernel's cache anyway.
func (f *filesystem) backWithCopy(n *inode) *backing {
	p, data := f.preloader, n.Fixed()
	if data.Size() <= mappedReply || n.unreadable || p.check() != nil || !p.reserve(n.name, data.Size()) {
		return nil
	}
	b := &backing{check: p.check, preloaded: data.Size()}
	file, err := createIn(p.memory)
	if err == nil {
		defer file.Close()
		err = decodeInto(file, data)
	}
	if err == nil {
		b.id, err = registerBacking(f.server, file)
	}
	if err != nil {
		p.release(b.preloaded)
		p.log.Printf("%q cannot be preloaded, and is served as usual: %v", n.name, err)
		n.unreadable = mmapio.Lasting(err)
		return nil
	}
	return b
}

func (p *preloader) check() error {
	for _, file := range p.sources {
		if err := file.Check(); err != nil {
			return err
		}
	}
	return nil
}

func (p *preloader) reserve(name string, size int64) (fits bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if size <= p.limit-p.used {
		p.used += size
		return true
	}
	if !p.toldFull {
		p.toldFull = true
		p.log.Printf("%q (%s) does not fit in the %s that is left of --preload-size, so it is served as usual, as is any other that does not",
			name, printable.Size(size), printable.Size(p.limit-p.used))
	}
	return false
}

func (p *preloader) release(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= size
}

// decodeInto fills file on all cores. It uses a mapping, since writes to one file take turns.
func decodeInto(file *os.File, data mmapio.Source) error {
	size := data.Size()
	if err := file.Truncate(size); err != nil {
		return err
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	var (
		workers errgroup.Group
		taken   atomic.Int64
	)
	for range min(int64(runtime.GOMAXPROCS(0)), size/hugePage+1) {
		workers.Go(func() error {
			for {
				off := taken.Add(hugePage) - hugePage
				if off >= size {
					return nil
				}
				if err := decodePage(mapping[off:min(off+hugePage, size)], data, off); err != nil {
					taken.Store(size)
					return err
				}
			}
		})
	}
	return errors.Join(workers.Wait(), unix.Munmap(mapping))
}

func decodePage(page []byte, data mmapio.Source, off int64) (err error) {
	defer func() { // go-fuse does this for its own goroutines, so that one bad tensor does not end the mount.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	if err := populate(page); err != nil { // Touching a page that cannot be had would be SIGBUS.
		return err
	}
	return mmapio.ReadFull(data, page, off)
}
