package mtx

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"sort"
	"strings"

	"github.com/klauspost/compress/gzip"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// plan returns the one matrix of c and the comments that go with it, or says why there is none.
func plan(c *model.Container) (m *matrix, comments []byte, err error) {
	if c = torchsla.Matrix(c); len(c.Tensors) != 1 {
		return nil, nil, fmt.Errorf("a Matrix Market file holds one matrix, not %d tensors; copy just one into a new file", len(c.Tensors))
	}
	if m, err = newMatrix(c.Tensors[0], c.Metadata); err != nil {
		return nil, nil, fmt.Errorf("tensor %q: %w", c.Tensors[0].Name, err)
	}
	m.anyDiagonal = c.Origin.Native == oddDiagonal{c.Tensors[0].Parts[0].Stored, m.symmetry}
	if comments = commentLines(c.Metadata); len(comments) > maxCommentBytes {
		return nil, nil, fmt.Errorf("the metadata takes more than the limit of %d bytes of comments; remove its largest keys", maxCommentBytes)
	}
	return m, comments, nil
}

func check(c *model.Container, options model.Options, report *model.Report) {
	if level := options.Compression.Level; level < 0 || level > gzip.BestCompression {
		report.Problemf("gzip has levels from 1 to %d; change --compress", gzip.BestCompression)
	}
	if m, _, err := plan(c); err != nil {
		report.Problemf("%v", err)
	} else if m.name != torchsla.MatrixName {
		report.Addf("tensor %q will be read back as %q: Matrix Market has no names", m.name, torchsla.MatrixName)
	}
}

func layOut(c *model.Container, name string, options model.Options) ([]model.Output, error) {
	if strings.HasSuffix(strings.ToLower(name), ".bz2") {
		return nil, fmt.Errorf("%s: ztfs reads bzip2, but does not write it; write a .mtx or a .mtx.gz with --output", name)
	}
	if options.Compression.Codec == gzipCodec {
		return formatkit.Streamed(writeCompressed)(c, name, options)
	}
	text, err := lay(c)
	return []model.Output{{Name: name, Data: text}}, err
}

func writeCompressed(w *mmapio.Writer, c *model.Container, options model.Options) error {
	text, err := lay(c)
	if err != nil {
		return err
	}
	compressor, err := gzip.NewWriterLevel(w, cmp.Or(options.Compression.Level, gzip.DefaultCompression))
	if err != nil {
		return err
	}
	if _, err := io.CopyBuffer(compressor, mmapio.NewReader(text), make([]byte, 4<<20)); err != nil {
		return err
	}
	return compressor.Close()
}

func lay(c *model.Container) (mmapio.Source, error) {
	m, comments, err := plan(c)
	if err != nil {
		return nil, err
	}
	textStart, err := m.measure()
	if err != nil {
		return nil, fmt.Errorf("tensor %q: %w", m.name, err)
	}
	form, size := "array", fmt.Sprintf("%d %d", m.rows, m.cols)
	if m.coordinate {
		form, size = "coordinate", fmt.Sprintf("%s %d", size, m.entries)
	}
	head := fmt.Appendf(nil, "%%%%MatrixMarket matrix %s %s %s\n%s%s\n", form, m.field, m.symmetry, comments, size)
	return mmapio.Join(mmapio.Bytes(head), m.body(textStart)), nil
}

// measure checks the data against the header and counts its lines. It returns
// where the text of each batch starts, which for one past the last is the size.
// It reads nothing of an array that its metadata makes no claim about.
func (m *matrix) measure() (textStart func(batch int) int64, err error) {
	if !m.coordinate && m.symmetry == general && m.alwaysFits() {
		return func(batch int) int64 { return min(int64(batch)*batchSize, m.count) * int64(m.lineWidth()) }, nil
	}
	if err := m.checkSymmetry(); err != nil {
		return nil, err
	}
	starts := []int64{0}
	err = m.eachBatch(0, m.count, m.print, func(b *batch, _ int64) error {
		m.entries += int64(bytes.Count(b.text, []byte("\n")))
		starts = append(starts, starts[len(starts)-1]+int64(len(b.text)))
		return nil
	})
	return func(batch int) int64 { return starts[batch] }, err
}

// body returns the lines of data. A read prints the batches that it touches.
func (m *matrix) body(textStart func(batch int) int64) mmapio.Source {
	count := int((m.count + batchSize - 1) / batchSize)
	batchAt := func(off int64) int64 {
		return int64(sort.Search(count, func(i int) bool { return textStart(i+1) > off }))
	}
	return mmapio.Func(textStart(count), func(p []byte, off int64) error {
		from, to := batchAt(off)*batchSize, min((batchAt(off+int64(len(p))-1)+1)*batchSize, m.count)
		err := m.eachBatch(from, to, m.print, func(b *batch, first int64) error {
			i := int(first / batchSize)
			if int64(len(b.text)) != textStart(i+1)-textStart(i) {
				return mmapio.ErrChanged
			}
			copy(p[max(textStart(i)-off, 0):], b.text[max(off-textStart(i), 0):])
			return nil
		})
		if err != nil {
			return fmt.Errorf("tensor %q: %w", m.name, err)
		}
		return nil
	})
}
