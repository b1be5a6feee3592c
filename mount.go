package ztfs

import (
	"ztfs/fs"
)

// Mount is a container that is mounted.
type Mount struct{ server *fs.Server }

// Mount shows the container on dir, read-only, and returns when that is ready. It
// makes dir if it is missing. This process serves the mount, so it must neither map
// files of it nor start programs from it: the Go runtime would wait for itself.
func (c *Container) Mount(dir string) (*Mount, error) {
	dir, err := fs.MountPoint(dir)
	if err != nil {
		return nil, err
	}
	server, err := c.reader.Mount(dir, fs.MountOptions{})
	if err != nil {
		return nil, err
	}
	return &Mount{server}, nil
}

// Wait returns when the mount has ended, by [Mount.Close] or by another program's umount.
func (m *Mount) Wait() { <-m.server.Done() }

// Close unmounts. If the mount is in use, Close fails and it goes on serving.
func (m *Mount) Close() error {
	if err := m.server.Unmount(); err != nil {
		return err
	}
	m.Wait()
	return nil
}
