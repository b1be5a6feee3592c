package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// withoutFUSE is withSample for the commands that need no mount.
func withoutFUSE(t *testing.T, name string) *harness.Shell {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel(name, harness.Sample())
	return s
}

func TestExitStatuses(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	assert.Regexp(t, `^ztfs \S+\n$`, s.Run("ztfs --version").Stdout)
	for arguments, cause := range map[string]string{
		"":                                    "Usage",
		"mnt m.gguf x":                        "unknown command",
		"ls":                                  "SOURCE is missing",
		"ls m.gguf extra":                     "extra",
		"ls --bogus m.gguf":                   "--bogus",
		"meta":                                "get, set or rm",
		"meta set m.gguf key":                 "VALUE or --file",
		"mount --ro --rw m.gguf mnt":          "[ro rw]",
		"mount --rw --dtype f16 m.gguf mnt":   "--output",
		"mount --cache-size lots m.gguf mnt":  "512MiB",
		"convert m.gguf out.xyz":              "--format",
		"convert m.gguf o.zt --dtype nvfp4":   "q8_0",
		"convert m.gguf o.zt --max-error 0.1": ".tsar",
		"convert m.gguf o.zt --compress gzip": "zstd",
	} {
		s.Fails(2, "ztfs "+arguments, cause)
	}
	for arguments, cause := range map[string]string{
		"ls absent.gguf":           "absent.gguf",
		"mount absent.gguf mnt":    "absent.gguf",
		"cat m.gguf embed":         "embed.bin",
		"cat m.gguf nothing.bin":   "ztfs ls",
		"meta get m.gguf absent":   "no key",
		"convert m.gguf m.gguf":    "--force",
		"convert m.gguf no/out.zt": "cannot be written",
		"commit absent.gguf":       "does not exist",
		"status absent.gguf":       "neither a mount nor a file",
	} {
		s.Fails(1, "ztfs "+arguments, cause)
	}
	assert.Equal(t, "m.gguf\n", s.Run("ls -A").Stdout, "nothing is left behind")
}

func TestLsGivesWhereTheBytesAre(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	assert.Regexp(t, `embed +bfloat16 +\[512, 256\] +256.0 KiB +raw`, s.Run("ztfs ls m.gguf").Stdout)
	var listing struct {
		Tensors []struct {
			File   string
			Offset int
			Stored int `json:"stored_size"`
		}
	}
	s.JSON("ztfs ls --json m.gguf", &listing)
	at := listing.Tensors[1]
	assert.Equal(t, modeltest.Bytes(t, harness.Sample().Tensors[1].Data()), s.Read(at.File)[at.Offset:][:at.Stored])
}

func TestControlCharactersDoNotReachTheTerminal(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.WriteModel("odd.safetensors", &model.Container{Tensors: []*model.Tensor{modeltest.Random("a\x1b[2J\u009b", convert.Bool, 1)}})
	for _, arguments := range []string{"ls odd.safetensors", "convert odd.safetensors odd.gguf", "diff m.gguf odd.safetensors"} {
		result := s.Try("ztfs " + arguments)
		assert.Contains(t, result.Stdout+result.Stderr, `a\x1b[2J\u009b`, arguments)
		assert.NotRegexp(t, "[\x1b\u009b]", result.Stdout+result.Stderr, arguments)
	}
}

func TestExtractAndPackRoundTrip(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.Run("ztfs extract m.gguf files; mkdir files/.git; touch files/.git/HEAD; ztfs pack files files/copy.gguf; ztfs diff m.gguf files/copy.gguf")
	s.Fails(1, "ztfs extract m.gguf files", "not empty", "--force")

	s.Run("echo precious >outside; ln -sf ../outside files/embed.bin; ztfs extract --force m.gguf files")
	assert.Equal(t, "precious\n", string(s.Read("outside")), "a link is replaced, not followed")
}

func TestMetaKeepsTypes(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.Write("template", []byte("\ufeff{{ a }}\n"))
	s.Run(`ztfs meta set m.gguf n 7 --type int16; ztfs meta set m.gguf n -8; ztfs meta set m.gguf new 0.5
		ztfs meta set m.gguf flag True; ztfs meta set m.gguf chat --file template; ztfs meta set m.gguf format 12; ztfs meta rm m.gguf flag
		ztfs meta set m.gguf -1 x; ztfs meta get m.gguf -1; ztfs meta rm m.gguf -1`)
	s.Fails(1, "ztfs meta set m.gguf n 70000", "int16", "--type")
	want := `{"metadata": {"format": "12", "n": -8, "new": 0.5, "chat": "{{ a }}\n"},
		"types": {"format": "string", "n": "int16", "new": "float32", "chat": "string"}}`
	assert.JSONEq(t, want, s.Run("ztfs cat m.gguf __metadata__.json").Stdout)
	assert.Equal(t, "-8\n{{ a }}\n", s.Run("ztfs meta get m.gguf n; ztfs meta get --raw m.gguf chat").Stdout)

	previous := "m.gguf"
	for i, extension := range []string{"safetensors", "zt", "tsar", "ftz", "gguf"} {
		next := fmt.Sprintf("%d.%s", i, extension)
		s.Run("ztfs convert " + previous + " " + next)
		require.Equal(t, s.Run("ztfs cat m.gguf __metadata__.json"), s.Run("ztfs cat "+next+" __metadata__.json"), next)
		previous = next
	}
}

func TestDiff(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	pair := func(data string) *model.Container {
		return &model.Container{Tensors: []*model.Tensor{model.NewTensor("w", convert.Int8, []int64{2}, mmapio.Bytes([]byte(data)))}}
	}
	s.WriteModel("a.gguf", pair("aa"))
	s.WriteModel("b.zt", pair("ad"))
	const report = "changed w: largest error 3, mean 1.5, relative 0.0219, cosine 0.999884\n" +
		"total: relative 0.0219, cosine 0.999884\nworst: w 0.0219\n"
	assert.Equal(t, harness.Result{Stdout: report, Status: 1}, s.Try("ztfs diff a.gguf b.zt"))
	assert.Equal(t, harness.Result{}, s.Try("ztfs diff a.gguf a.gguf"))
	s.Fails(2, "ztfs diff a.gguf absent", "absent")
}

func TestVerifyFindsAFlippedBit(t *testing.T) {
	s := withoutFUSE(t, "m.zt")
	s.Run("ztfs verify m.zt")
	file := s.Read("m.zt")
	file[70000] ^= 1
	s.Write("m.zt", file)
	result := s.Try("ztfs verify --json m.zt")
	assert.Equal(t, 1, result.Status)
	assert.Regexp(t, `"tensor": "embed",\s+"error": ".*digest`, result.Stdout)
}

func TestConvertWarnsOfWhatItLoses(t *testing.T) {
	s := withoutFUSE(t, "m.safetensors")
	s.Fails(1, "ztfs convert m.safetensors half.zt --dtype float16", "embed", "too large for float16", "--allow overflow")
	s.Fails(1, "ztfs cat m.safetensors .as/float16/.export/model.safetensors", "--allow overflow")
	assert.Regexp(t, "warning: values too large for float16 were clamped .*embed",
		s.Run("ztfs convert m.safetensors half.zt --dtype float16 --allow overflow").Stderr)
	assert.Regexp(t, "warning: finite values too large for float16 .*embed",
		s.Run("ztfs cat m.safetensors .as/float16/embed.bin").Stderr)
	s.Fails(1, "ztfs convert m.safetensors q.gguf --dtype q8_0 --allow overflow", `"embed" has a NaN`)
	assert.Contains(t, s.Run("ztfs convert m.safetensors m.gguf").Stderr, "neither renamed nor permuted")
}

func TestAbsentExportNamesAViewThatWouldDo(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.Fails(1, "ztfs cat m.gguf .as/q8_0/.export/model.safetensors", "q8_0", ".as/q8_0/.as/float32/.export/model.safetensors would do")
}

func TestGzippedFileStaysGzipped(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.Write("m.mtx", []byte("%%MatrixMarket matrix array real general\n1 1\n2.5\n"))
	s.Run("ztfs convert m.mtx m.mtx.gz; ztfs meta set m.mtx.gz comments edited")
	assert.Contains(t, s.Run("gzip -dc m.mtx.gz").Stdout, "edited")
}

func TestConversionIsNoDifference(t *testing.T) {
	s := withoutFUSE(t, "m.zt")
	s.Run(`for value in 1 -1 0.5 0.1 0.12345678912 true '[1, 2.5]' '{"a": null}'; do ztfs meta set m.zt "key$value" -- "$value"; done`)
	s.Run("for format in gguf safetensors tsar ftz; do ztfs convert m.zt m.$format; ztfs diff m.zt m.$format; done")
	s.Fails(1, "ztfs meta set m.gguf key1 1 --type uint8; ztfs diff m.zt m.gguf")
}

func TestWhatIsMistakenForAContainerIsNamed(t *testing.T) {
	s := withoutFUSE(t, "m.gguf")
	s.Fails(1, "ztfs extract m.gguf files; ztfs convert files m.zt", "extracted tree", "ztfs pack")
	s.Fails(1, "ztfs ls gopher://owner/model", "gopher://", "hf://")
	s.Fails(1, "ztfs convert m.gguf files --format zt", "is a folder")
	s.Run("ztfs pack files files/m.zt; ztfs ls files")
}
