// Package pickle reads Python pickles as inert data. Nothing is imported or
// called: a call that the pickle asks for becomes an [Object] that records it.
package pickle

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Each opcode adds at most one value, so these limits bound the memory. Objects
// and entries of the memo are the largest, and have limits of their own.
const (
	maxOpcodes = 1 << 24
	maxStack   = 1 << 21
	maxObjects = 1 << 20
	maxMemo    = 1 << 22
)

// A value is nil, a bool, an int64, a *big.Int (only beyond int64), a float64, a
// string, a []byte or one of these types. Values may be shared and form cycles.
type (
	// Tuple is a tuple or a frozen set.
	Tuple []any
	// List is a list or a set.
	List struct{ Items []any }
	// Dict holds its keys and values in turn.
	Dict struct{ Items []any }
	// Global is the full name of a class or function, as in "collections.OrderedDict".
	Global string
	// Persistent stands for something that is stored outside the pickle.
	Persistent struct{ ID any }
	// Blob is a long string or bytes, which is left where it lies.
	Blob struct {
		Data   mmapio.Source
		Offset int64
		// Text is set for a string. Python 2's strings are bytes too, and only the others are UTF8.
		Text, UTF8 bool
	}
	// Object is the result of calling Class with Args, and what was then put into it.
	Object struct {
		Class any
		Args  Tuple
		State any
		List  List
		Dict  Dict
	}
)

// Pickle is one pickle of a file.
type Pickle struct {
	Value any
	// Persistent lists every such value, whether or not Value leads to it.
	Persistent []*Persistent
	// End is the offset that follows the pickle.
	End int64
}

// machine is the stack machine of the protocols 1 to 5. The first error sticks,
// and from then on everything reads and pops as zero.
type machine struct {
	Pickle
	src     mmapio.Source
	in      *bufio.Reader
	size    int64
	limit   int64
	stack   []any
	marks   []int
	memo    map[uint64]any
	objects int
	err     error
}

// Load reads the pickle that starts at offset.
func Load(src mmapio.Source, offset int64) (*Pickle, error) {
	m := &machine{
		Pickle: Pickle{End: offset},
		in:     bufio.NewReaderSize(io.NewSectionReader(src, offset, src.Size()-offset), 16<<10),
		src:    src,
		size:   src.Size(),
		limit:  offset + model.MaxIndexBytes,
		memo:   map[uint64]any{},
	}
	for count := 0; m.err == nil; count++ {
		if count == maxOpcodes || len(m.stack)+len(m.marks) > maxStack {
			return nil, fmt.Errorf("its pickle exceeds the limit of %d opcodes, or of %d values at once", maxOpcodes, maxStack)
		}
		if m.objects > maxObjects || len(m.memo) > maxMemo {
			return nil, fmt.Errorf("its pickle exceeds the limit of %d objects, or of %d stored values", maxObjects, maxMemo)
		}
		op := byte(m.uint(1))
		if op == opStop {
			m.Value = m.pop()
			break
		}
		m.step(op)
	}
	if m.err != nil {
		return nil, m.err
	}
	result := m.Pickle // A copy, so that the memo can be freed.
	return &result, nil
}

func (m *machine) fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

func (m *machine) damaged(format string, args ...any) {
	m.fail(fmt.Errorf("its pickle is damaged before byte %d: %s; download or save it again", m.End, fmt.Sprintf(format, args...)))
}

// advance checks that n more bytes can be read, and counts them.
func (m *machine) advance(n uint64) bool {
	switch {
	case m.err != nil:
	case n > uint64(m.limit-m.End):
		m.damaged("a length of %d exceeds the limit of %d bytes", n, model.MaxIndexBytes)
	case int64(n) > m.size-m.End:
		m.fail(formatkit.CutOff("its pickle, as far as it goes,", m.End+int64(n), m.size))
	default:
		m.End += int64(n)
	}
	return m.err == nil
}

func (m *machine) uint(width int) (n uint64) {
	if !m.advance(uint64(width)) {
		return 0
	}
	for i := range width {
		b, err := m.in.ReadByte()
		m.fail(err)
		n |= uint64(b) << (8 * i)
	}
	return n
}

// minBlob is the length from which a string or bytes becomes a [Blob].
const minBlob = 4096

// content reads a length of the given width, and that much of a string or bytes.
func (m *machine) content(width int, blob Blob) any {
	n := m.uint(width)
	switch {
	case n < minBlob && blob.Text:
		return string(m.bytes(n))
	case n < minBlob:
		return m.bytes(n)
	case n < 1<<60: // What is skipped takes no memory.
		m.limit += int64(n)
	}
	if blob.Offset = m.End; !m.advance(n) {
		return nil
	}
	m.in.Reset(io.NewSectionReader(m.src, m.End, m.size-m.End))
	blob.Data = mmapio.Slice(m.src, blob.Offset, int64(n))
	return &blob
}

func (m *machine) bytes(n uint64) []byte {
	if !m.advance(n) {
		return nil
	}
	data := make([]byte, n)
	_, err := io.ReadFull(m.in, data)
	m.fail(err)
	return data
}

func (m *machine) line() string {
	line, err := m.in.ReadSlice('\n')
	switch {
	case errors.Is(err, io.EOF):
		m.advance(uint64(len(line)) + 1)
	case err != nil:
		m.damaged("%v", err)
	case m.advance(uint64(len(line))):
		return string(line[:len(line)-1])
	}
	return ""
}

func (m *machine) push(value any) { m.stack = append(m.stack, value) }

// above returns the number of values above the last mark.
func (m *machine) above() int {
	if len(m.marks) == 0 {
		return len(m.stack)
	}
	return len(m.stack) - m.marks[len(m.marks)-1]
}

func (m *machine) top() any {
	if m.above() == 0 {
		m.damaged("the stack is empty")
		return nil
	}
	return m.stack[len(m.stack)-1]
}

func (m *machine) pop() any { return m.popSome(1)[0] }

// popSome returns n values, which stay valid until the next push.
func (m *machine) popSome(n int) []any {
	if m.above() < n {
		m.damaged("the stack is empty")
		return make([]any, n)
	}
	values := m.stack[len(m.stack)-n:]
	m.stack = m.stack[:len(m.stack)-n]
	return values
}

func (m *machine) popMark() []any {
	if len(m.marks) == 0 {
		m.damaged("a mark is missing")
		return nil
	}
	values := m.popSome(m.above())
	m.marks = m.marks[:len(m.marks)-1]
	return values
}
