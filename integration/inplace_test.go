package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"ztfs/convert"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
)

// needInsertion makes sure that the shell's folder is on a filesystem where a header can outgrow its room.
func needInsertion(s *harness.Shell) {
	if s.Try("printf x >probe; fallocate --insert-range --length 4096 probe; rm probe").Status != 0 {
		s.T.Skip("this needs a temporary folder on ext4 or XFS")
	}
}

func TestInPlaceGivesWhatARewriteDoes(t *testing.T) {
	for name, layout := range map[string]struct{ dest, flags, source string }{
		"safetensors": {"m.safetensors", "", "m.safetensors"},
		"gguf":        {"m.gguf", "", "m.gguf"},
		"shards":      {"m.safetensors", "--max-shard-size 100kB", "m.safetensors.index.json"},
		"splits":      {"m.gguf", "--max-shard-size 100kB", "m-00001-of-00002.gguf"},
	} {
		t.Run(name, func(t *testing.T) {
			s := withSample(t, "sample.safetensors")
			needInsertion(s)
			s.Run("mkdir patched; ztfs convert sample.safetensors patched/" + layout.dest + " " + layout.flags + "; cp -r patched rewritten")
			const inodes = "stat -c '%i %n' patched/* | grep -v json"
			before := s.Run(inodes).Stdout
			both := func(script string) {
				s.Run(strings.NewReplacer("MODEL", "rewritten/"+layout.source, "--in-place", "").Replace(script))
				s.Run(strings.ReplaceAll(script, "MODEL", "patched/"+layout.source))
				require.Equal(t, s.Unpacked("rewritten/"+layout.source), s.Unpacked("patched/"+layout.source), script)
				require.Equal(t, before, s.Run(inodes).Stdout, script)
			}
			both("ztfs meta set --in-place MODEL note " + strings.Repeat("long", 3000))
			both("ztfs meta set --in-place MODEL note short")
			both("ztfs meta rm --in-place MODEL note")
			both("ztfs mount --rw --in-place MODEL mnt; (" + someEdits + "); ztfs umount mnt")
			both("ztfs mount --rw MODEL mnt; head -c 8192 mnt/embed.bin >mnt/layer.weight.bin; ztfs umount --in-place mnt")

			s.Run("for dir in patched rewritten; do ztfs meta set $dir/" + layout.source + " note again; done")
			first := strings.Fields(s.Run("ls patched").Stdout)[0]
			assert.Equal(t, s.Read("rewritten/"+first), s.Read("patched/"+first), "a rewrite drops the padding")
		})
	}
}

func TestInPlaceWritesOnlyTheEditedBlocks(t *testing.T) {
	s := withSample(t, "m.safetensors")
	daemon := s.Mount("--rw --in-place m.safetensors", "mnt")
	s.Run("printf abcd | dd of=mnt/embed.bin bs=1 seek=100000 conv=notrunc")
	want := s.Tree("mnt")
	s.Kill(daemon)
	s.Run(plainUmount("mnt"))
	assert.Regexp(t, `; 1?\d\.\d KiB written`, s.Run("ztfs commit m.safetensors").Stdout, "of a tensor of 256 KiB")
	assert.Equal(t, want, s.Unpacked("m.safetensors"))
}

func TestInPlaceSaysWhyNotAndChangesNothing(t *testing.T) {
	s := withSample(t, "m.safetensors")
	const blob = "sha256-0123456789abcdef"
	s.Run("cp m.safetensors original; cp original " + blob + "; cp original linked; ln linked backup; ztfs convert original m.zt; ztfs convert original m.gguf")
	s.Fails(1, "ztfs meta set --in-place m.zt k v", "safetensors and GGUF", "leave out --in-place")
	s.Fails(1, "ztfs meta set --in-place "+blob+" k v", "blob")
	s.Fails(1, "ztfs meta set --in-place linked k v", "2 hard links")
	s.Fails(1, "ztfs mount --rw --in-place linked mnt", "2 hard links")
	s.Fails(1, "ztfs meta set --in-place m.gguf general.alignment 64", "moves every tensor")
	s.Fails(1, "cp m.gguf signed.gguf; echo signature >>signed.gguf; ztfs meta set --in-place --allow left-out signed.gguf k v", "does not show")
	s.Fails(1, "ztfs convert original p.gguf --max-shard-size 100kB; cat p-*.gguf >joined.gguf; ztfs meta set --in-place joined.gguf k v", "joined end to end")
	s.Fails(2, "ztfs mount --in-place m.safetensors --output out.gguf mnt", "--in-place")

	served, err := os.Open(s.Path("m.safetensors"))
	require.NoError(t, err)
	require.NoError(t, unix.Flock(int(served.Fd()), unix.LOCK_SH))
	s.Fails(1, "ztfs meta rm --in-place m.safetensors format", "passthrough")
	require.NoError(t, served.Close())

	s.Mount("--rw --in-place m.safetensors", "mnt")
	s.Run(`cd mnt; truncate -s 4 layer.bias.bin; echo '{"dtype": "float32", "shape": [1]}' >layer.bias.json`)
	s.Fails(1, "ztfs umount mnt", `"layer.bias" has 4 bytes`, "stays mounted")
	s.Fails(1, "rm mnt/layer.bias.*; ztfs umount mnt", "2 tensors instead of 3", "--in-place=false")
	s.Run("for file in m.safetensors linked " + blob + "; do cmp $file original; done")
	s.Run("ztfs umount --in-place=false mnt")
	assert.Len(t, tensorNames(s, "m.safetensors"), 2)
	assert.NotContains(t, s.Run("ls").Stdout, ".staging")
}

func TestInPlaceHeaderCannotGrowOnEveryFilesystem(t *testing.T) {
	s := onSmallDisk(t)
	s.Fails(1, "ztfs meta set --in-place disk/m.safetensors note 'more than there is room for'", "ext4 and XFS")
	s.Run("cmp disk/m.safetensors original.safetensors; ztfs meta set --in-place disk/m.safetensors format np")
	assert.Equal(t, "np\n", s.Run("ztfs meta get disk/m.safetensors format").Stdout)
}

func TestOtherMountsOfAPatchedFileFail(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	needInsertion(s)
	c := harness.Sample()
	c.Tensors = append(c.Tensors, modeltest.Random("large", convert.Int8, 8<<20))
	s.WriteModel("m.gguf", c)
	s.Mount("--ro m.gguf", "mnt")
	s.Run("head -c 100 mnt/large.bin; ztfs meta set --in-place m.gguf note 'more than there is room for'")
	s.Fails(1, "cat mnt/large.bin >/dev/null", "Input/output error")
	s.Fails(1, "cat mnt/layer.bias.bin", "Input/output error")
}
