package fusefs

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"

	"ztfs/fs/internal/tree"
	"ztfs/mmapio"
)

const (
	typeName = "ztfs"
	// maxRequest keeps a converted reply in the processor's cache until the kernel
	// has copied it. Converted reads were about a tenth slower at 1 MiB.
	maxRequest = 256 << 10
	// maxBackground is generous, because near it the kernel gives up reading ahead.
	maxBackground = 64
	// preferredIO is the buffer size that cp and cat take from stat.
	preferredIO = 1 << 20
)

// Options are those of the kernel's mount.
type Options struct {
	// Name is shown by mount and df.
	Name       string
	AllowOther bool
	// MayStall says that a read may wait for a network.
	MayStall bool
	// NoExec and Sync are the options of mount(8).
	NoExec, Sync bool

	// NoPassthrough makes every read come to us.
	NoPassthrough bool
	// Preload copies files into at most PreloadSize bytes of memory, or half the machine's if that is 0.
	Preload     bool
	PreloadSize int64
	// Sources are the local containers. A preloaded file no longer opens once one has changed.
	Sources []*mmapio.File
}

// Server is a mounted tree.
type Server struct {
	device  string
	served  chan struct{}
	aborted error
	// connection is the kernel's own entry for the mount, which lasts while anyone holds the mount.
	connection kernelEntry
}

// Mount serves t at dir, an absolute path without symlinks, and returns when it is ready.
// It makes dir if that is missing.
func Mount(t *tree.Tree, dir string, options Options) (*Server, error) {
	if err := prepare(dir); err != nil {
		return nil, err
	}
	root, err := t.Lookup(".")
	if err != nil {
		return nil, err
	}
	mountOptions := &fuse.MountOptions{
		Name:       typeName,
		FsName:     options.Name,
		AllowOther: options.AllowOther,
		Options:    []string{"default_permissions"},
		Logger:     t.Log,
		// Otherwise go-fuse runs fusermount3 even as root, or hides why mount(2) failed.
		DirectMountStrict: os.Geteuid() == 0,

		MaxWrite:      maxRequest,
		MaxBackground: maxBackground,
		// Replies come from memory, and splice only adds a pipe that is too small for them.
		DisableSplice: true,
		// Without this, cp -a fails on ACLs, and every write costs a question about capabilities.
		DisableXAttrs:            true,
		ExplicitDataCacheControl: true,
		MaxStackDepth:            stackDepth(options),
	}
	if t.Access == tree.ReadOnly {
		mountOptions.Options = append(mountOptions.Options, "ro")
	}
	if options.NoExec {
		mountOptions.Options = append(mountOptions.Options, "noexec")
	}
	if options.Sync {
		mountOptions.Options = append(mountOptions.Options, "sync")
	}
	if cachesWrites(t.Access, options) {
		mountOptions.ExtraCapabilities |= fuse.CAP_WRITEBACK_CACHE
	}
	files := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		tree:          t,
		owner:         *fuse.CurrentOwner(),
		remote:        options.MayStall,
		inodes:        newInodes(root),
		writers:       writers{synchronous: options.Sync, handles: map[uint64]*writer{}},
	}
	server, err := fuse.NewServer(files, dir, mountOptions)
	if err != nil {
		return nil, explainMountError(dir, options, err)
	}
	files.startPassthrough(options)
	s := &Server{served: make(chan struct{})}
	identified := make(chan struct{})
	defer close(identified)
	go func() {
		defer close(s.served)
		files.serve()
		<-identified
		t.EndDrafts()
		s.aborted = s.checkAborted(&files.writers)
		files.writers.end(s.aborted != nil)
	}()
	if err := server.WaitMount(); err != nil {
		return nil, errors.Join(fmt.Errorf("mounting on %s: %w", dir, err), unmount(dir, true))
	}
	if mount, _ := Find(dir); mount != nil {
		s.device = mount.Device
	}
	s.connection = findConnection(s.device)
	tune(s.device)
	return s, nil
}

// cachesWrites reports whether the kernel is to gather writes, which makes small ones many times as fast.
// It gives no passthrough to such a mount, so this is for one that is there to be edited, or would get none anyway.
func cachesWrites(access tree.Access, options Options) bool {
	passthrough := os.Geteuid() == 0 && !options.NoPassthrough
	if access == tree.ReadOnly || options.Sync || passthrough && options.Preload {
		return false
	}
	return access == tree.ReadWrite || !passthrough
}

// Device returns the [Entry.Device] of the mount.
func (s *Server) Device() string { return s.device }

// Done is closed when serving has ended and every change has been made. An abandoned read may go on.
func (s *Server) Done() <-chan struct{} { return s.served }

// entry finds our mount, which follows its folder through a rename. It is nil once that has been unmounted.
func (s *Server) entry() *Entry {
	entries, _ := Mounts()
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Device == s.device }); i >= 0 {
		return &entries[i]
	}
	return nil
}

// MountPoint returns a folder on which the tree is mounted, be it by a bind mount, or "" if there is none.
func (s *Server) MountPoint() string {
	if mount := s.entry(); mount != nil {
		return mount.Dir
	}
	return ""
}

// Unmount fails if the mount is in use. It does not wait for Done.
func (s *Server) Unmount() error {
	if mount := s.entry(); mount != nil {
		return Unmount(mount.Dir)
	}
	return nil
}

// Detach unmounts even if the mount is in use. Serving goes on until the last user leaves.
func (s *Server) Detach() error {
	if mount := s.entry(); mount != nil {
		return Detach(mount.Dir)
	}
	return nil
}
