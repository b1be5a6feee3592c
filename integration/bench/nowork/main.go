// Nowork is a FUSE server that does no work, and so the most that a mount can deliver.
//
//	nowork FOLDER DIR
//
// DIR shows the names and sizes of the files in FOLDER, with 0x5A for every byte.
// It prints a line when it is ready, and ends when DIR is unmounted.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// These and the mount options must stay equal to those of internal/fs/fusefs.
const (
	maxRequest   = 256 << 10
	readAheadKiB = "1024"
	forever      = 365 * 24 * time.Hour
)

var constant = bytes.Repeat([]byte{0x5A}, maxRequest)

type filesystem struct {
	fuse.RawFileSystem

	ids   map[string]uint64
	attrs map[uint64]fuse.Attr
}

func mirror(folder string) (*filesystem, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	f := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		ids:           map[string]uint64{},
		attrs:         map[uint64]fuse.Attr{fuse.FUSE_ROOT_ID: {Ino: fuse.FUSE_ROOT_ID, Mode: syscall.S_IFDIR | 0o555, Nlink: 1}},
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		id := uint64(len(f.attrs) + 1)
		f.ids[entry.Name()] = id
		f.attrs[id] = fuse.Attr{Ino: id, Size: uint64(info.Size()), Mode: syscall.S_IFREG | 0o444, Nlink: 1}
	}
	return f, nil
}

func (f *filesystem) Lookup(_ <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	id, found := f.ids[name]
	if !found {
		return fuse.ENOENT
	}
	out.NodeId, out.Attr = id, f.attrs[id]
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(forever)
	return fuse.OK
}

func (f *filesystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = f.attrs[in.NodeId]
	out.SetTimeout(forever)
	return fuse.OK
}

func (*filesystem) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH
	return fuse.OK
}

func (f *filesystem) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	size := f.attrs[in.NodeId].Size
	return fuse.ReadResultData(constant[:min(uint64(in.Size), size-min(in.Offset, size))]), fuse.OK
}

func serve(folder, dir string) error {
	f, err := mirror(folder)
	if err != nil {
		return err
	}
	server, err := fuse.NewServer(f, dir, &fuse.MountOptions{
		Name:                     "nowork",
		Options:                  []string{"default_permissions"},
		DirectMountStrict:        os.Geteuid() == 0,
		MaxWrite:                 maxRequest,
		MaxBackground:            64,
		DisableSplice:            true,
		DisableXAttrs:            true,
		ExplicitDataCacheControl: true,
	})
	if err != nil {
		return err
	}
	go server.Serve()
	if err := server.WaitMount(); err != nil {
		return err
	}
	raiseReadAhead(dir)
	fmt.Println("ready")
	server.Wait()
	return nil
}

// raiseReadAhead works only for root, as it does in ztfs.
func raiseReadAhead(dir string) {
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) == nil {
		device := uint64(stat.Dev) //nolint:unconvert // It is narrower on macOS.
		setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", unix.Major(device), unix.Minor(device))
		_ = os.WriteFile(setting, []byte(readAheadKiB), 0)
	}
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: nowork FOLDER DIR")
	}
	if err := serve(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
