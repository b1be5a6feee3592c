// Package draft edits a tensor through a file that shows it in another type.
//
// Writes go to a scratch copy of that file. When they are acknowledged, the values that they changed are
// encoded into the tensor's own file. Each is rounded once, however the writes were cut.
// All others keep their bits.
package draft

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"ztfs/formats/model"
	"ztfs/fs/internal/overlay"
	"ztfs/mmapio"
)

// Config is what a draft is made from.
type Config struct {
	Form
	// Target is the tensor's own file. Uncache makes the kernel forget a range of it, and Touched its time.
	Target  *overlay.File
	Uncache func(off, size int64)
	Touched func()
	Allowed model.Allowed

	// Area keeps a draft that the tensor cannot take, under the name KeptAs.
	Area   *overlay.Area
	KeptAs string
	// Dir is a folder for the scratch copy.
	Dir string
}

// Draft is a file that is being edited. It is safe for concurrent use.
type Draft struct {
	config  Config
	content *overlay.Scratch

	// settling is taken before mu. A write must not wait for it, since settling waits for the kernel,
	// which may wait for writes.
	settling sync.Mutex
	kept     bool  // the area has the draft
	verdict  error // of the last Settle

	mu sync.Mutex
	// codec is nil once the file has been rewritten, or its size or header changed. Then all of it counts.
	codec   *codec
	changed map[int64]unitSet // by chunk
	// pending says that there are writes since the last Settle, and unkept where those since the last keep start.
	pending bool
	unkept  int64
}

// New starts from the tensor as the file shows it. That must stay readable while the tensor changes.
func New(config Config, file mmapio.Source) *Draft {
	d := &Draft{config: config, content: overlay.NewScratch(file, config.Dir), changed: map[int64]unitSet{}}
	d.codec, _ = config.codecFor(d.content)
	return d
}

// Resume starts from a draft that was kept.
func Resume(config Config, kept mmapio.Source) *Draft {
	return &Draft{config: config, content: overlay.NewScratch(kept, config.Dir), kept: true, unkept: kept.Size()}
}

// Size returns the present size.
func (d *Draft) Size() int64 { return d.content.Size() }

// ReadAt gives the values as they were written.
func (d *Draft) ReadAt(p []byte, off int64) (int, error) { return d.content.ReadAt(p, off) }

// Write puts p at off. A mapping writes whole pages, so what counts is the values that differ.
func (d *Draft) Write(p []byte, off int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending, d.unkept = true, min(d.unkept, off)
	if err := d.noteChanges(p, off); err != nil {
		return err
	}
	return d.content.Write(p, off)
}

func (d *Draft) noteChanges(p []byte, off int64) error {
	c := d.codec
	if c == nil || off+int64(len(p)) > d.Size() {
		d.codec = nil
		return nil
	}
	room := buffers.Get().(*[chunkBytes]byte)
	defer buffers.Put(room)
	header := d.Size() - c.values.Size()
	if off < header {
		before := room[:min(header-off, int64(len(p)))]
		if mmapio.ReadFull(d.content, before, off) != nil || !bytes.HasPrefix(p, before) {
			d.codec = nil
			return nil
		}
		p, off = p[len(before):], header
	}
	chunkSize := int64(c.chunkUnits() * c.shown)
	for len(p) > 0 {
		chunk, start := (off-header)/chunkSize, int((off-header)%chunkSize)
		size := min(len(p), int(chunkSize)-start)
		if part := start % c.shown; part > 0 || size < c.shown {
			size = min(size, c.shown-part) // A unit that is written in part is compared by itself.
		} else {
			size -= size % c.shown
		}
		if err := mmapio.ReadFull(d.content, room[:size], off); err != nil {
			return err
		}
		if d.changed[chunk] == nil {
			d.changed[chunk] = newUnitSet(c.chunkUnits())
		}
		d.changed[chunk].addDiffering(start/c.shown, min(size, c.shown), p[:size], room[:size])
		p, off = p[size:], off+int64(size)
	}
	return nil
}

// Truncate sets the size.
func (d *Draft) Truncate(size int64) {
	d.settling.Lock()
	defer d.settling.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if size != d.Size() {
		d.codec, d.pending, d.unkept = nil, true, min(d.unkept, size, d.Size())
		d.content.Truncate(size)
	}
}

// EditedInPlace reports whether there are writes to settle, and the file has kept its size and its header.
func (d *Draft) EditedInPlace() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pending && d.codec != nil
}

// Settle gives the tensor the changed values. If it cannot take them all, the area keeps the draft and the error
// is [ErrUnfit]. A file that is too short is kept without an error, since a shell closes one before it writes it.
func (d *Draft) Settle() error {
	d.settling.Lock()
	defer d.settling.Unlock()
	d.mu.Lock()
	c, changed, pending := d.codec, d.changed, d.pending
	d.changed, d.pending = map[int64]unitSet{}, false
	d.mu.Unlock()
	if !pending {
		return d.verdict
	}
	before := d.config.Target.Info().Version
	err := d.apply(c, changed)
	if d.config.Target.Info().Version != before {
		d.config.Touched()
	}
	switch {
	case err == nil:
		err = d.dropKept()
	case errors.Is(err, errShort):
		err = d.keep()
	case errors.Is(err, ErrUnfit):
		err = cmp.Or(d.keep(), err)
	}
	if err != nil && !errors.Is(err, ErrUnfit) { // The disk may have room at the next call.
		d.mu.Lock()
		d.pending = true
		d.mu.Unlock()
	}
	d.verdict = err
	return err
}

// apply encodes on all cores. Without a codec, it compares the whole file with the tensor.
func (d *Draft) apply(c *codec, changed map[int64]unitSet) error {
	if d.config.Target.Unlinked() {
		return fmt.Errorf("the tensor was replaced, reverted or removed while this file was open, "+
			"so open it again: %w", mmapio.ErrChanged)
	}
	chunks := slices.Sorted(maps.Keys(changed))
	if c == nil {
		var err error
		if c, err = d.config.codecFor(d.content); err != nil {
			return err
		}
		chunks, changed = nil, nil
		for chunk := range c.chunks() {
			chunks = append(chunks, chunk)
		}
	}
	if d.config.Target.Size() != d.config.Tensor.Data().Size() {
		return unfit("the tensor's own file has changed its size meanwhile")
	}
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for _, chunk := range chunks {
		workers.Go(func() error { return d.applyChunk(c, chunk, changed[chunk]) })
	}
	return workers.Wait()
}

func (d *Draft) applyChunk(c *codec, chunk int64, changed unitSet) (err error) {
	if changed == nil {
		if changed, err = c.changedSince(d.config.Target, chunk); err != nil {
			return err
		}
	}
	room := buffers.Get().(*[chunkBytes]byte)
	defer buffers.Put(room)
	refused, cause := c.encode(room[:], chunk, changed, d.config.Allowed)
	d.tryAgainLater(c, chunk, refused)
	if cause != nil && refused == nil {
		d.tryAgainLater(c, chunk, changed)
		return cause
	}
	first, end := changed.bounds()
	if first == end {
		return cause
	}
	err = d.config.Target.Amend(&overlay.Amendment{
		Offset: (chunk*int64(c.chunkUnits()) + int64(first)) * int64(c.stored),
		Data:   room[first*c.stored : end*c.stored],
		Unit:   c.stored,
		Ranges: func(yield func(start, end int) bool) {
			for start, end := range changed.runs() {
				if !yield((start-first)*c.stored, (end-first)*c.stored) {
					return
				}
			}
		},
	}, d.config.Uncache)
	if err != nil {
		d.tryAgainLater(c, chunk, changed)
	}
	return cmp.Or(err, cause)
}

// tryAgainLater leaves units to the next Settle.
func (d *Draft) tryAgainLater(c *codec, chunk int64, units unitSet) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if units == nil || c != d.codec {
		return
	}
	if d.changed[chunk] == nil {
		d.changed[chunk] = newUnitSet(c.chunkUnits())
	}
	for i, word := range units {
		d.changed[chunk][i] |= word
	}
}

// keep stages the draft itself.
func (d *Draft) keep() (err error) {
	d.mu.Lock()
	from, size := d.unkept, d.Size()
	d.unkept = size
	d.mu.Unlock()
	file, _ := d.config.Area.Lookup(d.config.KeptAs)
	if file == nil || !d.kept {
		if file, err = d.config.Area.Create(d.config.KeptAs); err != nil {
			return err
		}
		from = 0
	}
	err = file.Truncate(size)
	if err == nil && from < size {
		_, err = io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(d.content, from, size-from))
	}
	d.kept = err == nil
	if err != nil {
		file.Lose(from, size-from)
	}
	return err
}

func (d *Draft) dropKept() error {
	file, _ := d.config.Area.Lookup(d.config.KeptAs)
	if file == nil {
		return nil
	}
	d.kept = false
	return d.config.Area.Remove(d.config.KeptAs)
}

// Close settles the draft for the last time. No call may follow.
func (d *Draft) Close() {
	if err := d.Settle(); err != nil && !errors.Is(err, ErrUnfit) {
		d.config.Target.Lose(0, d.config.Target.Size())
	}
	d.content.Close()
}
