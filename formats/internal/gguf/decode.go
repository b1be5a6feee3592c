package gguf

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	firstChunk   = 16 << 10
	largestChunk = 1 << 20
	batchSize    = 256
	// maxMemory bounds what the metadata takes once it is read. Each value takes a slot.
	maxMemory = maxValues * slotSize
	slotSize  = 16
	keyMemory = 16 * slotSize
)

// decoder reads a header from its start. Strings are cut from the chunks that it
// reads, so a vocabulary is not copied token by token. The first error sticks,
// and from then on everything reads as zero.
type decoder struct {
	src       mmapio.Source
	offset    int64  // of window in src
	window    string // what has been read and not yet taken
	scratch   []byte
	bigEndian bool
	countSize int // of counts, lengths and dimensions
	memory    int64
	err       error
}

func (d *decoder) failf(format string, args ...any) {
	if d.err == nil {
		d.err, d.window = fmt.Errorf(format, args...), ""
	}
}

// fits checks that count things of the given least size can follow.
func (d *decoder) fits(count uint64, size int, what string) bool {
	switch {
	case d.err != nil:
	case count > uint64(model.MaxIndexBytes-d.offset)/uint64(size):
		d.failf("%s of %d is too large for a file of %d bytes and a header of at most %d; download or export it again",
			what, count, d.src.Size(), model.MaxIndexBytes)
	case d.offset+int64(count)*int64(size) > d.src.Size():
		d.failf("%w", formatkit.CutOff("its header, as far as it goes,", d.offset+int64(count)*int64(size), d.src.Size()))
	}
	return d.err == nil
}

func (d *decoder) take(n uint64) string {
	if n > uint64(len(d.window)) && !d.refill(n) {
		return ""
	}
	taken := d.window[:n]
	d.window, d.offset = d.window[n:], d.offset+int64(n)
	return taken
}

func (d *decoder) refill(n uint64) bool {
	if !d.fits(n, 1, "a length") {
		return false
	}
	size := max(int64(n), min(max(d.offset, firstChunk), largestChunk, d.src.Size()-d.offset, model.MaxIndexBytes-d.offset))
	if int64(len(d.scratch)) < size {
		d.scratch = make([]byte, size)
	}
	if err := mmapio.ReadFull(d.src, d.scratch[:size], d.offset); err != nil {
		d.failf("%w", err)
		return false
	}
	d.window = string(d.scratch[:size])
	return true
}

func (d *decoder) uint(width int) uint64 {
	var raw [8]byte
	copy(raw[:], d.take(uint64(width)))
	if d.bigEndian {
		return binary.BigEndian.Uint64(raw[:]) >> (64 - 8*width)
	}
	return le.Uint64(raw[:])
}

func (d *decoder) count() uint64 { return d.uint(d.countSize) }

func (d *decoder) string() string {
	length := d.count()
	if length > firstChunk && !d.spend(length, 1, 3, "a length") { // Reading a long string takes copies of it.
		return ""
	}
	return d.take(length)
}

func (d *decoder) float32() float32 { return math.Float32frombits(uint32(d.uint(4))) }

func (d *decoder) valueType() int {
	id := d.uint(4)
	if id >= uint64(len(valueTypes)) {
		d.failf("the value type %d does not exist; download or export the file again", id)
		return typeUint8
	}
	return int(id)
}

// spend checks that count more things, each of the given size in the file and in memory, fit both.
func (d *decoder) spend(count uint64, size, memory int, what string) bool {
	if d.fits(count, size, what) {
		if d.memory += int64(count) * int64(memory); d.memory > maxMemory {
			d.failf("its metadata exceeds the limit of %d MiB in memory; export the model with less", maxMemory>>20)
		}
	}
	return d.err == nil
}

// memoryOf returns about what an element of an array takes.
func memoryOf(id int) int {
	switch id {
	case typeArray:
		return 8 * slotSize
	case typeUint8, typeBool:
		return slotSize
	}
	return 2 * slotSize
}

func (d *decoder) value(id, depth int) (any, model.Type) {
	if id != typeArray {
		return d.scalar(id), valueTypes[id].name
	}
	if depth >= model.MaxNesting {
		d.failf("arrays are nested deeper than the limit of %d", model.MaxNesting)
	}
	id, count := d.valueType(), d.count()
	size := valueTypes[id].width
	if size == 0 {
		size = d.countSize
	}
	if !d.spend(count, size, memoryOf(id), "an array length") {
		return nil, ""
	}
	items := make([]any, 0, count)
	if id != typeArray || count == 0 {
		return d.scalars(items, id, int(count)), model.ArrayOf(valueTypes[id].name)
	}
	inner := make([]model.Type, 0, count)
	for ; count > 0; count-- {
		item, itemType := d.value(typeArray, depth+1)
		if d.err != nil {
			return nil, ""
		}
		items, inner = append(items, item), append(inner, itemType)
	}
	return items, model.ArrayOf(inner...)
}

// scalars fills items up to count.
func (d *decoder) scalars(items []any, id, count int) []any {
	for len(items) < count && d.err == nil {
		switch whole := count-len(items) >= batchSize; {
		case whole && id == typeString:
			items = appendBatch(items, d.string)
		case whole && id == typeFloat32:
			items = appendBatch(items, d.float32)
		default:
			items = append(items, d.scalar(id))
		}
	}
	return items
}

// appendBatch makes one allocation where a conversion of each value to any would
// make batchSize: the elements of a boxed array are boxed in place.
func appendBatch[T any](items []any, next func() T) []any {
	var batch [batchSize]T
	for i := range batch {
		batch[i] = next()
	}
	boxed := reflect.ValueOf(batch)
	for i := range batchSize {
		items = append(items, boxed.Index(i).Interface())
	}
	return items
}

func (d *decoder) scalar(id int) any {
	if id == typeString {
		return d.string()
	}
	width := valueTypes[id].width
	switch n := d.uint(width); id {
	case typeBool:
		return n != 0
	case typeFloat32:
		return math.Float32frombits(uint32(n))
	case typeFloat64:
		return math.Float64frombits(n)
	case typeInt8, typeInt16, typeInt32, typeInt64:
		return int64(n) << (64 - 8*width) >> (64 - 8*width)
	default:
		return model.Uint(n)
	}
}

// checkReadable fails if a header, which ends with its keys, is past the reader's limits.
func checkReadable(header []byte, keys int) error {
	const firstKey = 24
	if len(header) < maxValues/2 {
		return nil
	}
	d := &decoder{src: mmapio.Bytes(header), offset: firstKey, countSize: 8}
	return new(part).readMetadata(d, uint64(keys))
}
