package staging

import "ztfs/fs/internal/disk"

// The operations of the journal. Released folders hold them for ever: a new meaning for
// one needs a new layoutVersion. Every ztfs refuses a line that starts with an unknown operation.
const (
	OpDeclare  = "declare"  // File begins as the Size bytes of the base's file Path, or empty
	OpLink     = "link"     // Path holds File
	OpRemove   = "remove"   // Path holds nothing
	OpRestore  = "restore"  // Path holds what the base has
	OpMkdir    = "mkdir"    // Path is a folder
	OpWrite    = "write"    // Size bytes of File at Offset are in the data file Data
	OpTruncate = "truncate" // File has Size bytes; at 0 it gives up its data file
	OpLost     = "lost"     // File lacks a write that failed unnoticed or, without Lost, no longer does
	opBoot     = "boot"     // what follows was written during the boot Boot
	opSynced   = "synced"   // the journal up to Offset, and all data that it names, is on disk
	// opSums follows a repeat of the last opSynced in its line, where a ztfs that lacks it does not look.
	opSums = "sums" // the blocks that Size bytes at Offset of Data touch are about to have Sums
)

// Record is one change. A line of the journal holds the records that happen together.
type Record struct {
	Op     string    `json:"op"`
	File   uint64    `json:"file,omitempty"`
	Path   disk.Path `json:"path,omitempty"`
	Data   uint64    `json:"data,omitempty"`
	Offset int64     `json:"offset,omitempty"`
	Size   int64     `json:"size,omitempty"`
	Lost   bool      `json:"lost,omitempty"`
	// Open, with Lost, says that the file is open for writing, and lacks writes only if its daemon dies.
	Open bool   `json:"open,omitempty"`
	Boot string `json:"boot,omitempty"`
	Sums []byte `json:"sums,omitempty"`
	// SumsVersion is set in a boot record.
	SumsVersion int `json:"sums_version,omitempty"`
}
