package integration

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/flate"
	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"
	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/integration/internal/harness"
)

// These functions make files that the writers of ztfs would refuse to. Their writes are to memory, and cannot fail.

// forged is a file with a hole between its head and its tail.
type forged struct {
	head string
	hole int64
	tail string
}

func (f forged) write(s *harness.Shell, name string) {
	file, err := os.Create(s.Path(name))
	require.NoError(s.T, err)
	defer file.Close()
	_, err = file.WriteString(f.head)
	require.NoError(s.T, err)
	require.NoError(s.T, file.Truncate(int64(len(f.head))+f.hole))
	_, err = file.WriteAt([]byte(f.tail), int64(len(f.head))+f.hole)
	require.NoError(s.T, err)
}

func u64(n int) string { return string(binary.LittleEndian.AppendUint64(nil, uint64(n))) }
func u32(n int) string { return u64(n)[:4] }

func sized(text string) string { return u64(len(text)) + text }

// ones is a list of n dimensions, for JSON or Python.
func ones(n int) string { return strings.Repeat("1,", n-1) + "1" }

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func ggufHead(tensors, keys int) string { return "GGUF" + u32(3) + u64(tensors) + u64(keys) }

func hptFile(data, header string) string {
	return fmt.Sprintf("FASTTENSOR%20d", 30+len(data)) + data + header
}

func hptTensor(codec, shape, chunks string) string {
	return fmt.Sprintf(`{"t":{"dtype":"u8","compress_algo":%q,"endian":"Little","shape":[%s],"indices":[%s]}}`, codec, shape, chunks)
}

func npyFile(shape, padding string) string {
	header := "{'descr':" + padding + "'|u1','fortran_order':False,'shape':(" + shape + ",)}\n"
	return "\x93NUMPY\x01\x00" + u32(len(header))[:2] + header + "x"
}

// legacyCheckpoint has the given pickle opcodes as its object, and no storages.
func legacyCheckpoint(opcodes string) string {
	return "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}.\x80\x02" + opcodes + ".\x80\x02]."
}

type fields = map[string]any

func encodeCBOR(value any) string {
	encoding, _ := cbor.CoreDetEncOptions().EncMode()
	encoded, _ := encoding.Marshal(value)
	return string(encoded)
}

// zt1File has blob at offset 64.
func zt1File(blob string, objects any) string {
	manifest := encodeCBOR(fields{"version": "1.2.0", "objects": objects})
	return "ZTEN1000" + strings.Repeat("\x00", 56) + blob + manifest + u64(len(manifest)) + "ZTEN1000"
}

func zt1Zstd(blob string, size int) fields {
	data := fields{"dtype": "u8", "offset": 64, "length": len(blob), "encoding": "zstd", "uncompressed_length": size}
	return fields{"shape": []int{size}, "format": "dense", "components": fields{"data": data}}
}

const zt2Magic = "\x89ZT2\r\n\x1a\n"

func zt2Footer(length int, hash uint64) string {
	return u64(4096) + u64(length) + u64(int(hash)) + u64(2) + zt2Magic
}

func zt2File(objects any) forged {
	manifest := encodeCBOR(fields{"objects": objects})
	return forged{zt2Magic, 4096 - 8, manifest + zt2Footer(len(manifest), xxh3.HashString(manifest))}
}

// zstdZeros is a frame of 128 KiB of zeros for each block, which asks for a window of 1<<windowLog.
func zstdZeros(windowLog, blocks int) string {
	const block, lastBlock = "\x02\x00\x10\x00", "\x03\x00\x10\x00"
	return "\x28\xb5\x2f\xfd\x00" + string([]byte{byte(windowLog-10) << 3}) + strings.Repeat(block, blocks-1) + lastBlock
}

func gzipped(text string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

// message is a protobuf field of bytes.
func message(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func varint(number protowire.Number, value int) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(value)))
}

func onnxFile(graph string) string { return varint(1, 8) + message(7, graph) }

// member is an entry of a zip archive, whose content is repeated the given number of times more.
type member struct {
	name, content string
	more          int
}

// zipped deflates each content once, so that a bomb is as quick to make as it is small.
func zipped(members ...member) string {
	var out, deflated bytes.Buffer
	archive := zip.NewWriter(&out)
	deflater, _ := flate.NewWriter(nil, flate.DefaultCompression)
	for _, m := range members {
		content := []byte(m.content)
		deflated.Reset()
		deflater.Reset(&deflated)
		_, _ = deflater.Write(content)
		_ = deflater.Flush()
		stored := append(slices.Repeat(deflated.Bytes(), 1+m.more), 3, 0) // An empty last block.
		header := &zip.FileHeader{
			Name: m.name, Method: zip.Deflate, CompressedSize64: uint64(len(stored)), UncompressedSize64: uint64(len(content) * (1 + m.more)),
		}
		for range 1 + m.more {
			header.CRC32 = crc32.Update(header.CRC32, crc32.IEEETable, content)
		}
		w, _ := archive.CreateRaw(header)
		_, _ = w.Write(stored)
	}
	_ = archive.Close()
	return out.String()
}

// zipWithHole has one entry, and then a hole where it says that its directory is.
func zipWithHole(first string, entries, size int) forged {
	head := zipped(member{name: first})
	end := "PK\x06\x06" + u64(44) + u32(0) + u64(0) + u64(entries) + u64(entries) + u64(size) + u64(len(head))
	locator := "PK\x06\x07" + u32(0) + u64(len(head)+size) + u32(1)
	return forged{head, int64(size), end + locator + "PK\x05\x06" + u32(0) + u32(-1) + u64(-1) + "\x00\x00"}
}

// zipOverlapping lists the one member under count names, which take the place of its first five bytes.
func zipOverlapping(m member, count int) string {
	archive := zipped(m)
	start, end := strings.LastIndex(archive, "PK\x01\x02"), strings.LastIndex(archive, "PK\x05\x06")
	var directory strings.Builder
	for i := range count {
		fmt.Fprintf(&directory, "%s%05d%s", archive[start:start+46], i, archive[start+51:end])
	}
	return archive[:start] + directory.String() + "PK\x05\x06" + u32(0) + u32(count<<16|count) + u32(directory.Len()) + u32(start) + "\x00\x00"
}

const tsarBundle = ".tsar/bundle"
