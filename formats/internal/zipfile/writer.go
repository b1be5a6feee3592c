package zipfile

import (
	"encoding/binary"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"

	"ztfs/mmapio"
)

const (
	version64  = 45
	madeByUnix = 3 << 8
	utf8Names  = 1 << 11
	// earliestDate is 1 January 1980. One date for all keeps archives reproducible.
	earliestDate = 1<<5 | 1
	regularFile  = 0o100644 << 16
)

// Writer writes an archive. Errors of the underlying writer stick, so Close reports any.
type Writer struct {
	out       *mmapio.Writer
	directory []byte
	entries   uint64
	deflater  *flate.Writer
}

// NewWriter starts an archive in the empty file out.
func NewWriter(out *mmapio.Writer) *Writer { return &Writer{out: out} }

// Draft is an entry whose stored bytes are being appended to the underlying writer.
type Draft struct {
	// Name may change, but not in length. CRC and Size describe the content.
	Name string
	CRC  uint32
	Size int64

	writer       *Writer
	method       Method
	header, data int64 // offsets
	large        bool
}

// Start begins an entry whose content is not much larger than expected.
func (w *Writer) Start(name string, method Method, expected int64) *Draft {
	d := &Draft{Name: name, writer: w, method: method, header: w.out.Offset(), large: expected >= inZip64/2}
	_, _ = w.out.Write(d.localHeader(0))
	d.data = w.out.Offset()
	return d
}

// Write appends to an entry whose method is Store.
func (d *Draft) Write(p []byte) (int, error) {
	d.CRC, d.Size = crc32.Update(d.CRC, crc32.IEEETable, p), d.Size+int64(len(p))
	return d.writer.out.Write(p)
}

// Drop takes the entry back.
func (d *Draft) Drop() error { return d.writer.out.Rewind(d.header) }

// Finish makes the entry part of the archive.
func (d *Draft) Finish() error {
	w := d.writer
	storedSize := w.out.Offset() - d.data
	w.directory = d.appendCentral(w.directory, storedSize)
	w.entries++
	_, err := w.out.WriteAt(d.localHeader(storedSize), d.header)
	return err
}

// Copy adds an entry of another archive as it is stored there.
func (w *Writer) Copy(e *Entry) error {
	if err := e.unreadable(); err != nil {
		return err
	}
	d := w.Start(e.Name, e.Method, max(e.Size, e.Stored.Size()))
	d.CRC, d.Size = e.CRC, e.Size
	if err := w.out.Copy(e.checkedBytes()); err != nil {
		return err
	}
	return d.Finish()
}

// Index adds an entry for [Entry.ReadAll]. A large one is stored, lest it deflate so well that it is refused.
func (w *Writer) Index(name string, content []byte) error {
	if len(content) <= smallIndex {
		return w.Deflate(name, mmapio.Bytes(content))
	}
	d := w.Start(name, Store, int64(len(content)))
	if _, err := d.Write(content); err != nil {
		return err
	}
	return d.Finish()
}

// Deflate adds a compressed entry.
func (w *Writer) Deflate(name string, content mmapio.Source) error {
	if w.deflater == nil {
		w.deflater, _ = flate.NewWriter(nil, flate.DefaultCompression) // Only a wrong level fails.
	}
	d, crc := w.Start(name, Deflate, content.Size()), crc32.NewIEEE()
	w.deflater.Reset(w.out)
	if _, err := io.Copy(io.MultiWriter(w.deflater, crc), mmapio.NewReader(content)); err != nil {
		return err
	}
	if err := w.deflater.Close(); err != nil {
		return err
	}
	d.CRC, d.Size = crc.Sum32(), content.Size()
	return d.Finish()
}

// Close writes the directory.
func (w *Writer) Close(comment string) error {
	start, size := uint64(w.out.Offset()), uint64(len(w.directory))
	tail := w.directory
	if w.entries >= 0xffff || start+size >= inZip64 {
		tail = put[uint16](put[uint64](append(tail, end64Magic...), end64Size-12), version64, version64)
		tail = put[uint64](tail, 0, w.entries, w.entries, size, start)
		tail = put[uint32](put[uint64](put[uint32](append(tail, locatorMagic...), 0), start+size), 1)
	}
	count := uint16(min(w.entries, 0xffff))
	tail = put[uint16](append(tail, endMagic...), 0, 0, count, count)
	tail = put[uint16](put[uint32](tail, uint32(min(size, inZip64)), uint32(min(start, inZip64))), uint16(len(comment)))
	_, err := w.out.Write(append(tail, comment...))
	return err
}

func (d *Draft) localHeader(storedSize int64) []byte {
	var extra []byte
	if d.large {
		extra = zip64Block(uint64(d.Size), uint64(storedSize))
	}
	return append(append(d.appendShared([]byte(localMagic), storedSize, extra), d.Name...), extra...)
}

func (d *Draft) appendCentral(out []byte, storedSize int64) []byte {
	var extra []byte
	offset := uint32(d.header)
	if d.large || d.header >= inZip64 {
		extra, offset = zip64Block(uint64(d.Size), uint64(storedSize), uint64(d.header)), inZip64
	}
	out = d.appendShared(put[uint16](append(out, centralMagic...), madeByUnix|version64), storedSize, extra)
	out = put[uint32](put[uint16](out, 0, 0, 0), regularFile, offset)
	return append(append(out, d.Name...), extra...)
}

// appendShared appends the fields that both kinds of record have. The sizes are in extra, if there is one.
func (d *Draft) appendShared(out []byte, storedSize int64, extra []byte) []byte {
	sizes := []uint32{uint32(storedSize), uint32(d.Size)}
	if extra != nil {
		sizes = []uint32{inZip64, inZip64}
	}
	out = put[uint32](put[uint16](out, version64, utf8Names, uint16(d.method), 0, earliestDate), d.CRC)
	return put[uint16](put[uint32](out, sizes...), uint16(len(d.Name)), uint16(len(extra)))
}

func zip64Block(values ...uint64) []byte {
	return put[uint64](put[uint16](nil, zip64Tag, uint16(8*len(values))), values...)
}

// put appends fields of one width.
func put[T uint16 | uint32 | uint64](out []byte, fields ...T) []byte {
	out, _ = binary.Append(out, le, fields) // It fails only for a type of no fixed size.
	return out
}
