package integration

import (
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
)

const (
	mib, gib = 1 << 20, 1 << 30

	tooMany, tooWide = model.MaxTensors + 1, model.MaxRank + 1
	// tooDeep leaves room for the levels that a format puts around a value.
	tooDeep = model.MaxNesting + 10
)

// hostile is a file, and the word by which ztfs gives the cause for refusing it.
type hostile struct {
	file  forged
	cause string
}

func small(content, cause string) hostile { return hostile{forged{head: content}, cause} }

func pastTheLimits() map[string]hostile {
	wide, subgraphs := slices.Repeat([]int{1}, tooWide), ""
	for range tooDeep {
		subgraphs = message(1, message(5, message(6, subgraphs, message(2, "g"))))
	}
	deep := []any{[]any{}}
	for range tooDeep {
		deep = []any{deep}
	}
	return map[string]hostile{
		"index.gguf":   {forged{head: ggufHead(0, 1) + sized("k") + u32(8) + u64(2*gib), hole: 3 * gib}, "at most 1073741824"},
		"tensors.gguf": {forged{head: ggufHead(tooMany, 0), hole: gib}, "limit"},
		"rank.gguf":    {forged{head: ggufHead(1, 0) + sized("t") + u32(tooWide) + strings.Repeat(u64(1), tooWide), hole: mib}, "rank"},
		"nesting.gguf": {forged{head: ggufHead(0, 1) + sized("k") + u32(9) + strings.Repeat(u32(9)+u64(1), tooDeep), hole: mib}, "nested"},

		"tensors-00001-of-00002.gguf": small(ggufHead(0, 2)+sized("split.count")+u32(4)+u32(2)+sized("split.tensors.count")+u32(4)+u32(tooMany), "limit"),

		"index.safetensors":   {forged{head: u64(2*gib) + `{"`, hole: 3 * gib}, "limit"},
		"rank.safetensors":    small(sized(`{"t":{"dtype":"U8","shape":[`+ones(tooWide)+`],"data_offsets":[0,1]}}`)+"x", "64"),
		"nesting.safetensors": small(sized(`{"t":{"dtype":"U8","shape":[],"data_offsets":[0,1],"x":`+nested(tooDeep)+`}}`)+"x", "nested"),
		"index.index.json":    {forged{head: `{"weight_map":{"t":"t.safetensors"` + strings.Repeat(" ", 4096), hole: 2 * gib}, "limit"},
		"tensors.index.json":  small(`{"weight_map":{`+strings.Repeat(`"":"",`, tooMany), "limit"),
		"nesting.index.json":  small(`{"weight_map":{},"metadata":`+nested(tooDeep)+`}`, "nest"),

		"index.zt":   {forged{zt2Magic, 4096 - 8 + 2*gib, zt2Footer(2*gib, 0)}, "limit"},
		"rank.zt":    {zt2File(fields{"t": fields{"shape": wide, "layout": "dense", "parts": fields{}}}), "rank"},
		"nesting.zt": {zt2File(deep), "nest"},

		"index.1.zt":   {forged{"ZTEN1000", 3 * gib, u64(2*gib) + "ZTEN1000"}, "limit"},
		"rank.1.zt":    small(zt1File("", fields{"t": fields{"shape": wide}}), "rank"),
		"nesting.1.zt": small(zt1File("", deep), "nest"),
		"tensors.0.zt": {forged{"ZTEN0001\x9a\x00\x98\x96\x81", tooMany, u64(5 + tooMany)}, "limit"},

		"index.ftz":   {forged{head: hptFile("", "{"), hole: 2 * gib}, "limit"},
		"tensors.ftz": small(hptFile("", "["+strings.Repeat(`{"indices":0},`, tooMany)), "limit"),
		"rank.ftz":    small(hptFile("x", hptTensor("NoCompression", ones(tooWide), "[0,30,1,1]")), "rank"),
		"nesting.ftz": small(hptFile("", nested(tooDeep)), "nest"),

		"index.tsar":   {zipWithHole(tsarBundle, 1, 2*gib), "limit"},
		"tensors.tsar": {zipWithHole(tsarBundle, tooMany, gib), "limit"},
		"rank.tsar":    small(zipped(member{name: tsarBundle, content: message(2, message(3, strings.Repeat("\x01", tooWide)))}), "rank"),
		"nesting.tsar": small(zipped(member{name: tsarBundle}, member{name: ".tsar/metadata.json", content: `{"k":` + nested(tooDeep) + "}"}), "nest"),

		"index.npz":   {zipWithHole("t.npy", 1, 2*gib), "limit"},
		"tensors.npz": {zipWithHole("t.npy", tooMany, gib), "limit"},
		"index.npy":   {forged{head: "\x93NUMPY\x02\x00" + u32(2*gib), hole: 3 * gib}, "limit"},
		"tensors.npy": small(strings.Repeat(npyFile("1", ""), 100_001), "limit"),
		"rank.npy":    small(npyFile(ones(tooWide), ""), "rank"),

		"index.pth":  {zipWithHole("m/data.pkl", 1, 2*gib), "limit"},
		"index.pt":   {forged{head: legacyCheckpoint("\x8b" + u32(3*gib/2)), hole: 3 * gib}, "limit"},
		"string.pt":  {forged{head: legacyCheckpoint("X" + u32(2*gib)), hole: 3 * gib}, "damaged"},
		"nesting.pt": small(legacyCheckpoint("N"+strings.Repeat("\x85", tooDeep)), "nested"),

		"index.onnx":   {forged{head: onnxFile("") + "\x72\x86\x80\x80\x80\x08\x12\x80\x80\x80\x80\x08", hole: 2 * gib}, "limit"},
		"tensors.onnx": small(onnxFile(strings.Repeat(message(5, varint(2, 1)), tooMany)), "limit"),
		"rank.onnx":    small(onnxFile(message(5, strings.Repeat(varint(1, 1), tooWide))), "rank"),
		"nesting.onnx": small(onnxFile(subgraphs), "nesting"),

		"index.mtx": {forged{head: "%%MatrixMarket matrix array real general\n%", hole: 2 * gib}, "limit"},
	}
}

// bombs are small files that declare, or unfold into, something huge.
func bombs() map[string]hostile {
	const huge = 1 << 50
	zeros, list := strings.Repeat("\x00", mib), strings.Repeat("[],", mib/3)
	return map[string]hostile{
		"keys.gguf":  small(ggufHead(0, huge), "too large"),
		"array.gguf": small(ggufHead(0, 1)+sized("k")+u32(9)+u32(8)+u64(100_000_000), "cut off"),
		"shape.gguf": small(ggufHead(1, 0)+sized("t")+u32(2)+u64(huge)+u64(huge)+u32(0)+u64(0), `"t"`),

		"zeros.gguf":   {forged{head: ggufHead(model.MaxTensors, 0), hole: gib}, "twice"},
		"strings.gguf": {forged{head: ggufHead(0, 1) + sized("k") + u32(9) + u32(8) + u64(33_000_000), hole: gib}, "limit"},
		"arrays.gguf":  {forged{head: ggufHead(0, 1) + sized("k") + u32(9) + u32(9) + u64(33_000_000), hole: gib}, "limit"},
		"string.gguf":  {forged{head: ggufHead(0, 1) + sized("k") + u32(8) + u64(1000*mib), hole: gib}, "limit"},

		"header.safetensors": small(u64(99_000_000)+`{"`, "cut off"),
		"shape.safetensors":  small(sized(fmt.Sprintf(`{"t":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]}}`, huge)), "cut off"),

		"count.zt":  small("ZTEN1000\x9a\x7f\xff\xff\xff"+u64(5)+"ZTEN1000", "damaged"),
		"chunk.ftz": small(hptFile("x", hptTensor("Gzip", fmt.Sprint(huge), fmt.Sprintf("[0,30,1,%d]", huge))), "cannot hold"),

		"bundle.tsar":   small(zipped(member{tsarBundle, zeros, 1000}), "limit"),
		"metadata.tsar": small(zipped(member{name: tsarBundle}, member{".tsar/metadata.json", "[" + list, 60}), "limit"),
		"overlap.npz":   small(zipOverlapping(member{"00000.npy", npyFile("1", "") + zeros, 500}, 10_000), "overlap"),

		"deflated.pt": small(zipped(member{"m/data.pkl", zeros, 1000}), "limit"),
		"objects.pt":  small(legacyCheckpoint("N"+strings.Repeat(")R", 6*mib)), "limit"),
		"memo.pt":     small(legacyCheckpoint("Nq\x00"+strings.Repeat("h\x00\x86q\x00", 60)), "limit"),

		"entries.mtx": small(fmt.Sprintf("%%%%MatrixMarket matrix coordinate real general\n9 9 %d\n1 1 1\n", huge), "cut off"),
		"array.mtx":   small("%%MatrixMarket matrix array real symmetric\n100000000 100000000\n1\n", "cut off"),
		"line.mtx.gz": small(gzipped("%%MatrixMarket matrix array real general\n")+strings.Repeat(gzipped(zeros), 1000), "limit"),

		"shape.npy":  small(npyFile(fmt.Sprint(huge), ""), "cut off"),
		"shape.onnx": small(onnxFile(message(5, varint(1, huge), varint(2, 1), message(8, "t"), message(4, "four"))), `"t"`),
	}
}

// capped returns the start of a script in which ztfs has 1 GiB of memory, and too little time to spin.
// The limit is on data, since Go reserves far more address space than it uses.
func capped(t *testing.T) string {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux counts a Go program's heap as data")
	}
	binary, err := harness.PlainBinary()
	require.NoError(t, err)
	return fmt.Sprintf("PATH='%s':$PATH; ulimit -d %d; ulimit -t 30; ", filepath.Dir(binary), gib>>10)
}

func TestHostileFilesAreRefusedInLittleMemory(t *testing.T) {
	t.Parallel()
	limits, files := capped(t), pastTheLimits()
	maps.Copy(files, bombs())
	for name, h := range files {
		t.Run(name, func(t *testing.T) {
			s := harness.New(t)
			h.file.write(s, name)
			for _, command := range []string{"ls %s", "verify %s", "cat %s __metadata__.json"} {
				result := s.Try(limits + "ztfs " + fmt.Sprintf(command, name))
				require.Equal(t, 1, result.Status, result.Stderr)
				_, cause, named := strings.Cut(result.Stderr, name)
				require.True(t, named, result.Stderr)
				require.Contains(t, strings.ReplaceAll(cause, name, ""), h.cause)
			}
		})
	}
}

func TestHugeTensorsOfSmallFilesAreReadInLittleMemory(t *testing.T) {
	t.Parallel()
	limits, s := capped(t), harness.New(t)
	frame, windows := zstdZeros(27, 40), fields{}
	for i := range 20 {
		windows[fmt.Sprint("t", i)] = zt1Zstd(frame, 5*mib)
	}
	planes := message(1, "t") + varint(2, 2) + varint(3, 256*mib) + strings.Repeat(message(4, "c"), 16) + message(5, "\x16\x16\x16\x16\x01")
	headers := make([]member, 200)
	for i := range headers {
		headers[i] = member{name: fmt.Sprint("t", i, ".npy"), content: npyFile("1", strings.Repeat(" ", 65000))}
	}
	sparse := "%%MatrixMarket matrix coordinate real general\n1000000000 1000000000 2\n1000000000 1 1\n1 9999 1\n"
	for name, file := range map[string]struct{ content, path string }{
		"frame.zt":   {zt1File(zstdZeros(27, 1<<17), fields{"t": zt1Zstd(zstdZeros(27, 1<<17), 16*gib)}), "t.bin"},
		"windows.zt": {zt1File(frame, windows), ".export/model.safetensors"},
		"sparse.mtx": {sparse, ".dense/.slice/:-1,:9000/matrix.bin"},
	} {
		s.Write(name, []byte(file.content))
		s.Run(limits + "ztfs ls " + name)
		result := s.Try(limits + fmt.Sprintf("ztfs cat %s %s | head -c %d | tail -c 64", name, file.path, load(40*mib, 900*mib)))
		assert.Equal(t, strings.Repeat("\x00", 64), result.Stdout, "%s: %s", name, result.Stderr)
	}
	s.Write("broadcast.pt", []byte(broadcastCheckpoint()))
	assert.Contains(t, s.Run(limits+"ztfs ls broadcast.pt; ztfs verify broadcast.pt").Stdout, "1.0 PiB")
	s.Write("maps.tsar", []byte(manyNameMaps()))
	s.Write("headers.npz", []byte(zipped(headers...)))
	s.Run(limits + "ztfs ls maps.tsar; ztfs verify headers.npz; ztfs verify windows.zt; ztfs verify sparse.mtx")

	s.Write("window.zt", []byte(zt1File(zstdZeros(40, 80), fields{"t": zt1Zstd(zstdZeros(40, 80), 10*mib)})))
	s.Fails(1, limits+"ztfs cat window.zt t.bin", "window")
	s.Write("planes.tsar", []byte(zipped(member{name: tsarBundle, content: message(2, planes)}, member{name: ".tsar/chunks/c", content: zstdZeros(27, 512)})))
	s.Fails(1, limits+"ztfs cat planes.tsar t.bin >/dev/null", "window")
	s.Write("short.zt", []byte(zt1File(frame, fields{"t": zt1Zstd(frame, 1<<50)})))
	s.Fails(1, limits+"ztfs cat short.zt t.bin >/dev/null", "short.zt")
}

func TestOneLongNameDoesNotPadEveryRow(t *testing.T) {
	s, c := harness.New(t), harness.Sample()
	c.Tensors[1].Name = strings.Repeat("x", 10_000)
	s.WriteModel("m.safetensors", c)
	assert.Less(t, len(s.Run("ztfs ls m.safetensors").Stdout), 11_000)
}

func TestHugeSidecarIsRefusedUnread(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run(capped(t) + "ztfs mount --rw m.safetensors mnt")
	s.Daemon("mnt")
	s.Run("truncate -s 1000M mnt/embed.json mnt/__metadata__.json; ls mnt/.export")
	s.Fails(1, "ztfs umount mnt", "embed.json", "__metadata__.json", "limit")
}

// manyNameMaps has files that tsar's reader would parse, each of which inflates a thousand times.
func manyNameMaps() string {
	members := []member{{name: tsarBundle}}
	for i := range 4 {
		program := fmt.Sprint("p", i)
		members = append(members, member{name: program}, member{"." + program + ".json", "[" + strings.Repeat("[],", mib/3), 50})
		members[0].content += message(1, message(1, program)) + message(1, message(1, "."+program+".json"))
	}
	return zipped(members...)
}

// broadcastCheckpoint has one byte, with a stride of 0 and a length of 2^50.
func broadcastCheckpoint() string {
	text := func(s string) string { return "X" + u32(len(s)) + s }
	storage := "(" + text("storage") + "ctorch\nByteStorage\n" + text("0") + text("cpu") + "K\x01tQ"
	tensor := "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + "K\x00\x8a\x08" + u64(1<<50) + "\x85K\x00\x85tR"
	return zipped(member{name: "m/data.pkl", content: "\x80\x02" + tensor + "."}, member{name: "m/data/0", content: "x"})
}
