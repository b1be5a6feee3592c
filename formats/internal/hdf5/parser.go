package hdf5

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	// undefined is an address or a limit whose bits are all set.
	undefined = -1

	// The index is many small structures, mostly near each other. It is read in pages.
	pageSize = 4 << 10
	maxPages = 4096
	// objectSpan usually holds an object's header, and the roots of its trees.
	objectSpan = 3 * pageSize

	// Structures can refer to each other many times over. Parsing pays for what it
	// reads and makes, roughly in bytes, from a budget that follows the file's size.
	baseBudget    = 16 << 20
	budgetPerByte = 32
	blockCost     = 64
)

var le = binary.LittleEndian

var errOverBudget = errors.New("its links and trees repeat each other so often that they exceed the limit for its size; copy the datasets to a new file")

// file is what the superblock says.
type file struct {
	// src starts at the superblock, from which addresses count.
	src                    mmapio.Source
	offsetSize, lengthSize int
	// ignoreChecksums lets a fuzzer reach what lies behind them.
	ignoreChecksums bool
}

// parser reads the structures of a file. The first error sticks, and from then on every field reads as zero.
type parser struct {
	file
	pages       map[int64][]byte
	collections map[int64]map[int64][]byte // of the global heap: by address, then by index
	budget      int64
	err         error
}

func newParser(f file) *parser {
	budget := min(baseBudget+budgetPerByte*min(f.src.Size(), model.MaxIndexBytes), 4*model.MaxIndexBytes)
	return &parser{file: f, pages: map[int64][]byte{}, collections: map[int64]map[int64][]byte{}, budget: budget}
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

func damaged(format string, args ...any) error {
	return mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("the HDF5 data is damaged: %s; download or copy the file again", fmt.Sprintf(format, args...)))
}

func unsupported(format string, args ...any) error {
	return mmapio.Mark(errors.ErrUnsupported, fmt.Errorf(format, args...))
}

// require reports whether parsing may go on, which it may not unless sound is true.
func (p *parser) require(sound bool, problem string) bool {
	if !sound && p.err == nil {
		p.err = damaged("%s", problem)
	}
	return p.err == nil
}

func (p *parser) spend(cost int64) bool {
	if p.budget -= cost; p.budget < 0 {
		p.fail(errOverBudget)
	}
	return p.err == nil
}

// isolate runs parse, and returns its error if that concerns only one member of the file.
func (p *parser) isolate(parse func()) (err error) {
	if p.err != nil {
		return nil
	}
	if parse(); errors.Is(p.err, mmapio.ErrCorrupt) || errors.Is(p.err, errors.ErrUnsupported) {
		err, p.err = p.err, nil
	}
	return err
}

// holds checks that a range lies within the file.
func (p *parser) holds(address, size int64) bool {
	if p.err == nil && (address < 0 || size < 0 || size > p.src.Size()-address) {
		p.err = damaged("%d bytes at address %d lie outside the file", size, address)
	}
	return p.err == nil
}

// at reads size bytes of the index.
func (p *parser) at(address, size int64) *fields {
	f := &fields{parser: p}
	if !p.holds(address, size) || !p.require(size <= model.MaxIndexBytes, "a structure is too large") || !p.spend(blockCost+size) {
		return f
	}
	number, within := address/pageSize, address%pageSize
	if within+size > pageSize {
		f.data = p.load(address, size)
		return f
	}
	if p.pages[number] == nil {
		if len(p.pages) == maxPages {
			clear(p.pages)
		}
		p.pages[number] = p.load(address-within, min(pageSize, p.src.Size()-address+within))
	}
	if p.err == nil {
		f.data = p.pages[number][within:][:size]
	}
	return f
}

func (p *parser) load(address, size int64) []byte {
	data, err := mmapio.ReadAll(mmapio.Slice(p.src, address, size))
	if p.fail(err); err != nil {
		return nil
	}
	return data
}

// prefetch fetches structures of a remote file in parallel, since each lies beside its own data.
func (p *parser) prefetch(addresses []int64) {
	if !mmapio.IsFetched(p.src) {
		return
	}
	var spans []mmapio.Source
	for _, address := range slices.Sorted(slices.Values(addresses)) {
		if start := address - address%pageSize; p.pages[start/pageSize] == nil {
			spans = append(spans, mmapio.Slice(p.src, start, min(objectSpan, p.src.Size()-start)))
		}
	}
	mmapio.Prefetch(spans...)
}

// peek reads a structure whose size is not yet known, and is at most limit.
func (p *parser) peek(address, limit int64) *fields {
	return p.at(address, max(min(limit, p.src.Size()-address), 0))
}

// checked reads size bytes, and the checksum that follows them.
func (p *parser) checked(address, size int64) *fields {
	f := p.at(address, size+4)
	body := f.bytes(size)
	p.verify(body, f.int(4), address)
	return p.fields(body)
}

func (p *parser) verify(data []byte, checksum, address int64) {
	if p.err == nil && !p.ignoreChecksums && int64(lookup3(data)) != checksum {
		p.err = damaged("the structure at address %d fails its checksum", address)
	}
}

// sized returns the size of so many fixed bytes, addresses and lengths.
func (p *parser) sized(fixed, addresses, lengths int) int64 {
	return int64(fixed + addresses*p.offsetSize + lengths*p.lengthSize)
}

// fields reads the little-endian fields of one structure in turn.
type fields struct {
	*parser
	data []byte
}

func (p *parser) fields(data []byte) *fields { return &fields{p, data} }

func (f *fields) bytes(n int64) (taken []byte) {
	if f.require(0 <= n && n <= int64(len(f.data)), "a structure ends before its fields do") {
		taken, f.data = f.data[:n], f.data[n:]
	}
	return taken
}

func (f *fields) skip(n int64) *fields {
	f.bytes(n)
	return f
}

func (f *fields) signature(want string) *fields {
	if got := f.bytes(int64(len(want))); string(got) != want {
		f.fail(damaged("%q stands where the signature %q should", got, want))
	}
	return f
}

func (f *fields) uint(width int) (n uint64) {
	for i, b := range f.bytes(int64(width)) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// int reads a number that is small enough to add to others.
func (f *fields) int(width int) int64 {
	n := f.uint(width)
	if !f.require(n < 1<<60, "a number is too large") {
		return 0
	}
	return int64(n)
}

// optional reads a number that may be [undefined].
func (f *fields) optional(width int) int64 {
	ahead := *f
	if ahead.uint(width) == math.MaxUint64>>(64-8*width) {
		*f = ahead
		return undefined
	}
	return f.int(width)
}

func (f *fields) address() int64 { return f.optional(f.offsetSize) }
func (f *fields) length() int64  { return f.int(f.lengthSize) }

// padded reads n bytes, and skips to a multiple of alignment.
func (f *fields) padded(n, alignment int64) []byte {
	data := f.bytes(n)
	f.skip(-n & (alignment - 1))
	return data
}

// name reads up to a zero byte, and skips to a multiple of alignment.
func (f *fields) name(alignment int64) string {
	end := bytes.IndexByte(f.data, 0)
	f.require(end >= 0, "a name has no end")
	return cString(f.padded(int64(end+1), alignment))
}

func cString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

func log2(n int64) int { return max(bits.Len64(uint64(n))-1, 0) }

// widthOf returns the bytes that HDF5 gives to a field whose largest value is n.
func widthOf(n int64) int { return log2(n)/8 + 1 }

func ceilDiv(n, divisor int64) int64 { return (n + divisor - 1) / divisor }
