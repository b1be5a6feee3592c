package fs

import (
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/tree"
)

type (
	// Access says which part of a volume's tree takes writes.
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
