package pack

import (
	"fmt"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"ztfs/formats/model"
)

// sizeOf returns the size that the file of c is sure to reach, and a guess at what it will be.
func (p *Plan) sizeOf(c *model.Model) (least, estimate int64) {
	keepsStored := c.Origin.Format == p.format.Name &&
		p.options.Compression == model.Compression{} && p.options.MaxError == 0
	compresses := p.format.Lossy || p.options.Compression.Codec != model.NoCodec &&
		(p.options.Compression.Codec != "" || keepsStored && c.Origin.Compression.Codec != "")
	// Tied tensors share their bytes, and stay tied if the format allows.
	type place struct {
		file   string
		offset int64
	}
	stored := map[place]bool{}
	for _, t := range c.Tensors {
		for _, part := range t.Parts {
			size, sure := part.Data.Size(), !compresses
			if keepsStored && part.Stored != nil {
				size, sure = part.Stored.Size, true
			}
			if part.Stored != nil && len(p.format.Codecs) > 0 {
				at := place{part.Stored.File, part.Stored.Offset}
				sure, stored[at] = sure && !stored[at], true
			}
			estimate += size
			if sure {
				least += size
			}
		}
	}
	return least, estimate
}

// Expected returns about how many bytes will be written in each folder.
func (p *Plan) Expected() map[string]int64 {
	expected := map[string]int64{}
	for _, out := range p.outputs {
		expected[filepath.Dir(firstMissing(out.target()))] += out.estimate
	}
	return expected
}

// CheckSpace fails if the new files are sure not to fit beside the old ones.
func (p *Plan) CheckSpace() error {
	needed := map[string]int64{}
	for _, out := range p.outputs {
		needed[filepath.Dir(firstMissing(out.target()))] += out.least
	}
	for dir, need := range needed {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) != nil || stat.Blocks == 0 {
			continue // This filesystem does not say.
		}
		if free := stat.Bavail * uint64(stat.Bsize); uint64(need) > free {
			return fmt.Errorf("%s: %w: the pack needs at least %d bytes, and %d are free; "+
				"make room, or write to another disk with --output", dir, syscall.ENOSPC, need, free)
		}
	}
	return nil
}
