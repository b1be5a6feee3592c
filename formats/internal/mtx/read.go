package mtx

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"

	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/internal/inorder"
	"ztfs/mmapio"
)

// file is a Matrix Market file that has been checked.
type file struct {
	preamble
	text   mmapio.Source
	blocks []block // those with entries
	// repeats has the cells that are named more than once.
	repeats map[int64]repeat
}

// block is a run of whole lines of data.
type block struct {
	offset, size int64 // in the text
	line         int64 // lines before it
	first, count int64 // entries before it, and in it
	mirrors      int64 // entries that it implies across the diagonal
	dropped      int64 // entries, and mirrors, that are added to earlier ones
}

func read(in model.Input) (*model.Container, error) {
	t, err := openText(in.Source)
	if err != nil {
		return nil, streamError(err, 1)
	}
	s := &scan{file: &file{text: in.Source}, order: order{row: -1, col: -1}}
	if err := s.run(t); err != nil {
		return nil, err
	}
	f := s.file
	if !t.verbatim {
		f.text = in.Cache.Stream(s.offset, func() (io.ReadCloser, error) {
			t, err := openText(in.Source)
			return io.NopCloser(t), err
		})
	}
	matrix := &model.Tensor{Name: torchsla.MatrixName, Shape: []int64{f.rows, f.cols}}
	if f.coordinate {
		if err := s.addUpRepeats(); err != nil {
			return nil, err
		}
		matrix.Layout, matrix.Parts = model.SparseCOO, f.sparse(in.Cache)
		matrix.Parts[1].Stored = &model.Stored{File: in.Name, Encoding: t.encoding()}
	} else {
		matrix.Parts = []model.Part{{DType: f.field.dtype(), Data: f.dense(in.Cache)}}
	}
	matrix.Parts[0].Stored = &model.Stored{File: in.Name, Size: in.Source.Size(), Encoding: t.encoding()}
	c := &model.Container{Tensors: []*model.Tensor{matrix}, Metadata: f.metadata(), Origin: model.Origin{Format: formatName}}
	if t.codec == gzipCodec {
		c.Origin.Compression.Codec = gzipCodec
	}
	if s.commentBytes > 0 {
		c.Origin.LeftOut = []model.Omission{{Name: "comments", Size: s.commentBytes, Reason: "only those before the size line are metadata"}}
	}
	if s.oddDiagonal > 0 {
		c.Origin.Native = oddDiagonal{matrix.Parts[0].Stored, f.symmetry}
		c.Origin.Notices = []string{fmt.Sprintf("a %s matrix cannot have %d of its entries on the diagonal; they are kept as they are, as in SciPy",
			f.symmetry, s.oddDiagonal)}
	}
	return c, nil
}

// oddDiagonal is the Native of a file whose diagonal its symmetry forbids. Those values may be written so again.
type oddDiagonal struct {
	values   *model.Stored
	symmetry symmetry
}

// scan is the pass that checks a file and finds its blocks.
type scan struct {
	*file
	offset, lines, seen int64
	order               order
	column              int64 // of the array form's next entry on the diagonal
	oddDiagonal         int64 // entries there that the symmetry forbids
	commentBytes        int64 // after the size line
}

func (s *scan) run(text io.Reader) error {
	var queue inorder.Queue
	var err error
	source := &errorKeeper{Reader: text}
	blocks := newBlockScanner(source)
	for err == nil && blocks.Scan() && source.err == nil {
		data := blocks.Bytes()
		s.offset += int64(len(data))
		if data, err = s.skipPreamble(data); err == nil && len(data) > 0 {
			p, offset := parsedPool.Get().(*parsed), s.offset-int64(len(data))
			p.text = append(p.text[:0], data...)
			err = queue.Go(func() error { p.parse(&s.header, placesOnly); return nil }, func() error {
				defer parsedPool.Put(p)
				return s.addBlock(p, offset)
			})
		}
	}
	switch err = cmp.Or(queue.Wait(), err); {
	case err != nil:
		return err
	case blocks.Err() != nil:
		return streamError(blocks.Err(), s.lines+1)
	case !s.hasSize:
		return fmt.Errorf("the file is cut off: it ends on line %d, before the size line; download or copy it again", s.lines)
	case s.seen < s.entries:
		return fmt.Errorf("the file is cut off: it ends on line %d, after %d of %d entries; "+
			"download or copy it again, or correct the size line", s.lines, s.seen, s.entries)
	}
	return nil
}

// errorKeeper tells of a failed read at once. A scanner first hands out the
// broken line before it, which would be taken for the cause.
type errorKeeper struct {
	io.Reader
	err error
}

func (k *errorKeeper) Read(p []byte) (int, error) {
	n, err := k.Reader.Read(p)
	if err != io.EOF {
		k.err = err
	}
	return n, err
}

func streamError(err error, line int64) error {
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return &lineError{line, fmt.Errorf("its length exceeds the limit of %d bytes", blockSize)}
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the file is cut off: its compressed stream does not end; download or copy it again")
	}
	return fmt.Errorf("its text cannot be read: %w; download or copy it again", err)
}

// skipPreamble takes up the lines of data that come before the entries.
func (s *scan) skipPreamble(data []byte) ([]byte, error) {
	for !s.hasSize && len(data) > 0 {
		var line []byte
		line, data = cutLine(data)
		s.lines++
		if err := s.addLine(line); err != nil {
			return nil, &lineError{s.lines, err}
		}
	}
	return data, nil
}

func (s *scan) addBlock(p *parsed, offset int64) error {
	b := block{offset: offset, size: int64(len(p.text)), line: s.lines, first: s.seen, count: int64(len(p.entries))}
	if left := s.entries - s.seen; b.count > left {
		cause := fmt.Errorf("there are more entries than the %d that the size line gives", s.entries)
		return &lineError{s.lines + int64(p.lineOf[left]), cause}
	}
	if s.coordinate {
		s.checkOrder(p.entries)
	}
	if s.symmetry != general {
		b.mirrors = s.countMirrors(p.entries)
	}
	s.seen += b.count
	if s.lines += int64(p.lines); p.mistake != nil {
		return &lineError{s.lines, p.mistake}
	}
	s.commentBytes += commentBytes(p.text)
	if b.count > 0 {
		s.blocks = append(s.blocks, b)
	}
	return nil
}

// countMirrors also counts what is odd on the diagonal.
func (s *scan) countMirrors(entries []entry) (mirrors int64) {
	for i, e := range entries {
		onDiagonal := s.coordinate && e.row == e.col
		if !s.coordinate && s.symmetry == hermitian && s.seen+int64(i) == s.columnStart(s.column) {
			s.column, onDiagonal = s.column+1, true
		}
		if onDiagonal && !s.symmetry.allowsOnDiagonal(e.value) {
			s.oddDiagonal++
		}
		if e.row != e.col {
			mirrors++
		}
	}
	return mirrors
}

// load parses a block again. The caller returns the result to parsedPool.
func (f *file) load(b block) (*parsed, error) {
	p := parsedPool.Get().(*parsed)
	p.text = p.text[:b.size]
	if err := mmapio.ReadFull(f.text, p.text, b.offset); err != nil {
		return nil, err
	}
	if p.parse(&f.header, withValues); p.mistake != nil || int64(len(p.entries)) != b.count {
		return nil, mmapio.ErrChanged
	}
	return p, nil
}
