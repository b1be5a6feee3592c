// Package fs opens models as trees of files, stages changes to them, and packs those.
//
// [Resources] are the cache and the network, which many models can share. A [Reader] is one
// model after its steps. An [Editor] is a Reader with staged changes, and a place to pack them to.
// [Convert] and its siblings do a whole command's work in one call.
package fs

import (
	"log"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/tree"
)

// Options say what to open and how.
type Options struct {
	// Source is empty for a new container, which only an [Editor] can have.
	Source string
	// Steps are applied to Source. The result cannot be packed over it.
	Steps step.Flags
	// Allowed are the losses that the user accepts, in reading and in the pack.
	Allowed model.Allowed
	// Library says when a folder of many models may be opened. Its tree is read-only.
	Library LibraryMode
	// Brief says that the process ends once it has read, so its files need no watching.
	Brief bool

	CacheSize int64 // 512 MiB if 0
	CacheDir  string
	// DiskCacheSize bounds what is kept of remote sources. It is 20 GiB if 0, and a negative one keeps nothing.
	DiskCacheSize int64
	// Log takes notices and the causes of failed reads.
	Log *log.Logger

	// Share has [Convert] write only some shards. Finish has it keep those that are written already.
	Share  *step.Share
	Finish bool

	// The rest is for an Editor.

	// Access is lowered to read-only if Source cannot be packed over: see [Editor.Refusal].
	Access Access
	// Output, if set, is packed to instead of Source. If it ends in a slash, it is a model's folder.
	Output    string
	Settings  Settings
	Leftovers Leftovers
	// MountPoint is recorded with the changes. It is absolute, or empty without a mount.
	MountPoint string
	// Record, if set, is told how a pack ended before any command that waits for it goes on.
	Record func(file string, report *Report, failure error)

	// target is the format that the steps spell the model for, when it is opened only to be written.
	target *model.Format
	member *member   // set if Source is a model of a library
	disk   disk.Disk // for tests to break
}

func (o Options) recovery() staging.Recovery { return staging.Recovery{Disk: o.disk, Log: o.Log} }

func (o Options) newNotices() *model.Notices {
	return &model.Notices{Tell: func(notice string) { o.Log.Print("warning: ", notice) }}
}

// Leftovers is a way to treat changes to the source that were left behind.
type Leftovers int

// The ways.
const (
	Mention Leftovers = iota
	Refuse
	Resume
)

type (
	// Access says which part of a tree takes writes.
	Access = tree.Access
	// Settings are the user's choices for a pack.
	Settings = staging.Settings
	// Pending describes the changes to a file that are not packed yet.
	Pending = staging.Pending
	// Report says what a pack did.
	Report = pack.Report
	// Progress is told how many bytes have been written, and about how many there will be.
	Progress = pack.Progress
)

// The kinds of [Access].
const (
	ReadOnly  = tree.ReadOnly  // no writes
	Staged    = tree.Staged    // writes to .staging/
	ReadWrite = tree.ReadWrite // writes to the root too
)
