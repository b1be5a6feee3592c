// Package deliver writes a model one file at a time, to S3 or to a disk, so that
// several machines can share the work, and a later run can finish it.
//
// Workers take no locks. Each file appears whole, with a label that names the job that made it.
// Files of one job and name have the same bytes, so it does not matter who writes one, or how often.
package deliver

import (
	"context"

	"ztfs/formats/model"
)

// Destination is a folder that takes whole files. Names are relative to it, with slashes.
// The error for a missing file is [io/fs.ErrNotExist]. It is safe for concurrent use.
type Destination interface {
	// Address returns what a user would type for name.
	Address(name string) string
	// List names what dir holds, and ends the names of folders with a slash. A missing folder is empty.
	List(ctx context.Context, dir string) ([]string, error)
	// Check returns the label of a file, or "" if another program has written or changed it.
	Check(ctx context.Context, name string) (label string, err error)
	// Replacing returns the destination for a model that takes the place of these files, and is to be as private
	// as they are. The weights among them pass their access on to new files that have no namesake.
	Replacing(files, weights []string) Destination
	// Put writes a file that no one sees yet. progress is told how many bytes it has taken.
	Put(ctx context.Context, file model.Output, label string, progress func(int64)) (Pending, error)
	// Remove succeeds if there is no such file.
	Remove(ctx context.Context, name string) error
	Move(ctx context.Context, from, to string) error
	// Tidy drops whatever killed writers of these files have left, as far as it may.
	Tidy(ctx context.Context, names []string)
}

// Pending is a file that has been put.
type Pending interface {
	// Wait returns once all its bytes are stored.
	Wait() error
	// Commit makes it appear. Unless replace is set, it fails with [io/fs.ErrExist] if the name is taken.
	Commit(replace bool) error
	// Abort drops it. After a commit it does nothing.
	Abort()
}
