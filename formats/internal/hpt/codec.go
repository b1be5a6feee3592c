package hpt

import (
	"bufio"
	"encoding/binary"
	"hash"
	"hash/adler32"
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// codec is a wrapping of a deflate stream, or no compression.
type codec struct {
	name string // in --compress
	id   string // in the header

	// reset starts decoding from src, and reuses old unless it is nil.
	reset    func(old, src io.Reader) (io.Reader, error)
	decoders sync.Pool

	header  []byte
	newSum  func() hash.Hash32 // nil if there is no trailer
	trailer func(sum uint32, size int64) []byte
}

var (
	noCodec = &codec{name: model.NoCodec, id: "NoCompression"}

	deflateCodec = &codec{
		name: "deflate", id: "Deflate",
		reset: func(old, src io.Reader) (io.Reader, error) {
			if old == nil {
				return flate.NewReader(src), nil
			}
			return old, old.(flate.Resetter).Reset(src, nil)
		},
	}

	gzipCodec = &codec{
		name: "gzip", id: "Gzip",
		reset: func(old, src io.Reader) (io.Reader, error) {
			if old == nil {
				old = new(gzip.Reader)
			}
			return old, old.(*gzip.Reader).Reset(src)
		},
		header: []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff}, // deflate, no name, no time, any system
		newSum: crc32.NewIEEE,
		trailer: func(sum uint32, size int64) []byte {
			return binary.LittleEndian.AppendUint64(nil, uint64(sum)|uint64(size)<<32)
		},
	}

	zlibCodec = &codec{
		name: "zlib", id: "Zlib",
		reset: func(old, src io.Reader) (io.Reader, error) {
			if old == nil {
				return zlib.NewReader(src)
			}
			return old, old.(zlib.Resetter).Reset(src, nil)
		},
		header:  []byte{0x78, 0x9c}, // deflate with a window of 32 KiB
		newSum:  adler32.New,
		trailer: func(sum uint32, _ int64) []byte { return binary.BigEndian.AppendUint32(nil, sum) },
	}
)

// findCodec returns the codec with the given name or id, or nil.
func findCodec(name string) *codec {
	codecs := []*codec{noCodec, deflateCodec, gzipCodec, zlibCodec}
	if i := slices.IndexFunc(codecs, func(c *codec) bool { return c.name == name || c.id == name }); i >= 0 {
		return codecs[i]
	}
	return nil
}

// decoder reads one chunk. Close keeps it for another.
type decoder struct {
	io.Reader
	codec *codec
	input *bufio.Reader
}

func (c *codec) open(stored mmapio.Source) (*decoder, error) {
	d, ok := c.decoders.Get().(*decoder)
	if !ok {
		d = &decoder{codec: c, input: bufio.NewReaderSize(nil, 64<<10)}
	}
	d.input.Reset(mmapio.NewReader(stored))
	var err error
	if d.Reader, err = c.reset(d.Reader, d.input); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *decoder) Close() error {
	d.input.Reset(nil)
	d.codec.decoders.Put(d)
	return nil
}

func (c *codec) decode(dst []byte, stored mmapio.Source) error {
	d, err := c.open(stored)
	if err != nil {
		return err
	}
	defer d.Close()
	return mmapio.DecodeAll(dst, d)
}
