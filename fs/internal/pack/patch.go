package pack

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/replace"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// patchBlock is the unit in which ext4 and XFS insert into a file, and in which edited bytes are logged.
const patchBlock = 4 << 10

// CheckPatchable says why no edit of a model can be made with --in-place, if none can.
func CheckPatchable(source *formats.Opened) error {
	if !source.Format.Patches {
		return cannotPatch(source.Path, fmt.Errorf("ztfs does that for safetensors and GGUF, not for %s",
			source.Format.Name))
	}
	for _, o := range source.Origin.LeftOut {
		if o.File != "" {
			return cannotPatch(source.Path, fmt.Errorf("it holds what ztfs does not show (%s)", printable.Name(o.Name)))
		}
	}
	for _, file := range source.LocalFiles {
		var stat syscall.Stat_t
		if syscall.Stat(file.Path(), &stat) == nil && stat.Nlink > 1 {
			return cannotPatch(file.Path(), fmt.Errorf("it has %d hard links, and all would change", stat.Nlink))
		}
	}
	return nil
}

func cannotPatch(path string, cause error) error {
	return fmt.Errorf("%s cannot be patched in place: %w; to rewrite it instead, "+
		"leave out --in-place, or give --in-place=false if the mount had that flag", path, cause)
}

// preparePatches plans to write only the bytes that differ from the source's.
// A file without tensors, such as an index, is small, and is replaced as usual.
func (p *Plan) preparePatches(c *model.Model) error {
	source := p.job.Source
	if err := CheckPatchable(source); err != nil {
		return err
	}
	if now, before := len(c.Tensors), len(source.Tensors); now != before {
		return cannotPatch(source.Path, fmt.Errorf("it would have %d tensors instead of %d", now, before))
	}
	p.options.Block = patchBlock
	outputs, err := p.format.Layout(&c.Container, filepath.Base(source.Path), p.options)
	if err != nil {
		return cannotPatch(source.Path, err)
	}
	for _, out := range outputs {
		path := filepath.Join(filepath.Dir(source.Path), out.Name)
		i := slices.IndexFunc(source.LocalFiles, func(f *mmapio.File) bool { return f.Path() == path })
		holdsTensors := slices.ContainsFunc(source.Tensors, func(t *model.Tensor) bool {
			return t.Parts[0].Stored.File == out.Name
		})
		if i < 0 || !holdsTensors {
			p.addOutput(path, out, c)
		} else if err := p.addPatch(source.LocalFiles[i], out); err != nil {
			return cannotPatch(path, err)
		}
	}
	return nil
}

// addPatch plans the redo log that turns old into out.
func (p *Plan) addPatch(old *mmapio.File, out model.Output) error {
	if out.Removed() {
		return errors.New("none of its tensors would be left")
	}
	if out.Shift > 0 {
		if err := disk.CheckInsert(filepath.Dir(paths.Real(old.Path())), out.Shift); err != nil {
			return fmt.Errorf("its header outgrows its room, and only ext4 and XFS can make more (%w)", err)
		}
	}
	if len(p.job.Source.LocalFiles) == 1 {
		if _, err := p.format.Read(model.Input{Name: out.Name, Source: out.Data}); err != nil {
			return fmt.Errorf("it would no longer open: %w", err)
		}
	}
	// The file keeps its end, which may lack the padding of the last tensor.
	data := mmapio.Slice(out.Data, 0, min(out.Data.Size(), old.Size()+out.Shift))
	patch := &replace.Patch{Shift: out.Shift, Ranges: changedRanges(data, old, out.Shift)}
	pieces := make([]mmapio.Source, len(patch.Ranges))
	for i, r := range patch.Ranges {
		pieces[i] = mmapio.Slice(data, r.Start, r.End-r.Start)
	}
	p.addFile(old.Path(), mmapio.Join(pieces...))
	log := &p.outputs[len(p.outputs)-1]
	log.patch, log.least = patch, log.least+disk.RoomToOverwrite(old.Path(), patch.Ranges, out.Shift)
	return nil
}

// changedRanges returns the parts of data that are not known to be those of old, moved up by shift. It reads nothing.
func changedRanges(data mmapio.Source, old *mmapio.File, shift int64) (ranges []disk.Range) {
	for off := int64(0); off < data.Size(); {
		if extent, plain := mmapio.Locate(data, off); plain && extent.File == old && extent.Offset+shift == off {
			off += extent.Length
			continue
		}
		end := min(off-off%patchBlock+patchBlock, data.Size())
		if last := len(ranges) - 1; last >= 0 && ranges[last].End == off {
			ranges[last].End = end
		} else {
			ranges = append(ranges, disk.Range{Start: off, End: end})
		}
		off = end
	}
	return ranges
}
