package integration

import (
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
)

func TestEveryFormatShowsTheSameTree(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("m.safetensors", "mnt")
	want := s.Tree("mnt")
	require.Equal(t, []string{
		"__metadata__.json", "embed.bin", "embed.json", "layer.bias.bin", "layer.bias.json", "layer.weight.bin", "layer.weight.json",
	}, slices.Sorted(maps.Keys(want)))
	require.Equal(t, string(modeltest.Bytes(t, harness.Sample().Tensors[0].Data())), want["embed.bin"])
	require.JSONEq(t, `{"name": "embed", "dtype": "bfloat16", "shape": [512, 256], "nbytes": 262144}`, want["embed.json"])
	require.JSONEq(t, `{"metadata": {"format": "pt"}}`, want["__metadata__.json"])

	for i, dest := range []string{"m.gguf", "m.zt", "z.zt --compress zstd", "1.zt --format zt1 --compress zstd:9", "m.tsar", "m.ftz --compress gzip"} {
		s.Run(fmt.Sprintf("set -- %s; ztfs convert m.safetensors $*; ztfs mount $1 mnt%d; diff -r -x __metadata__.json mnt mnt%[2]d; ztfs umount mnt%[2]d", dest, i))
	}
}

func TestMountHintsAndStatus(t *testing.T) {
	s := withSample(t, "m.safetensors")
	mounted := s.Run("ztfs mount m.safetensors new/mnt")
	s.Daemon("new/mnt")
	assert.Empty(t, mounted.Stdout)
	for _, hint := range []string{".as/", ".staging/", `mode="r"`} {
		assert.Contains(t, mounted.Stderr, hint)
	}
	assert.Contains(t, s.Run("ztfs status").Stdout, s.Path("m.safetensors")+" on "+s.Path("new/mnt"))
	assert.Equal(t, "644 "+s.Run("stat -c %y m.safetensors").Stdout, s.Run("stat -c '%a %y' new/mnt/embed.bin").Stdout)
	s.Run("tar --sparse -C new/mnt -cf all.tar . && tar -xOf all.tar ./embed.bin | cmp - new/mnt/embed.bin")
	s.Fails(1, "ztfs mount m.safetensors new/mnt", "already a mount")

	s.Run("ztfs unmount new/mnt")
	assert.False(t, s.Mounted("new/mnt"))
	s.Fails(1, "ztfs umount new/mnt", "not a ztfs mount")
	assert.Empty(t, s.Log())
}

func TestViewsAreEnteredButNotListed(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("m.safetensors", "mnt")
	assert.NotRegexp(t, `(?m)^\.\w`, s.Run("ls -a mnt").Stdout)
	assert.Contains(t, s.Run("ls mnt/.as").Stdout, "float32\n")
	assert.Equal(t, "model.gguf\nmodel.safetensors\n", s.Run("ls mnt/.export").Stdout)
	s.Run("cmp mnt/.export/model.safetensors m.safetensors")

	narrow, wide := s.Read("mnt/embed.bin"), s.Read("mnt/.as/torch.float32/.slice/1:3/embed.bin")
	require.Len(t, wide, 2*256*4)
	for i := range 2 * 256 {
		require.Equal(t, append([]byte{0, 0}, narrow[2*(256+i):][:2]...), wide[4*i:][:4])
	}
	assert.Equal(t, string(wide), s.Run("ztfs cat m.safetensors .as/float32/.slice/1:3/embed.bin").Stdout)

	s.Fails(2, "ls mnt/.as/float31")
	assert.Contains(t, s.Log(), `does not convert to "float31"`)
}

func TestBusyMountSaysWhatToDo(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("m.safetensors", "mnt")
	s.Fails(1, "exec 7<mnt/embed.bin; ztfs umount mnt", "busy", "fuser")
	s.Run("cat mnt/embed.json; ztfs umount mnt")
}

func TestStaleMountSaysWhatToDo(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Kill(s.Mount("m.safetensors", "mnt"))
	s.Fails(1, "ztfs mount m.safetensors mnt", "daemon has died", "ztfs umount")
	assert.Contains(t, s.Run("ztfs status mnt").Stdout, "daemon has died")
	s.Run("ztfs umount mnt")
	assert.False(t, s.Mounted("mnt"))
}

func TestMountPointMayNotHideItsSource(t *testing.T) {
	s := withSample(t, "models/m.safetensors")
	s.Fails(1, "ztfs mount models/m.safetensors models", "would hide")
	s.Fails(1, "ln -s models link; ztfs mount link/m.safetensors models", "would hide")
	s.Fails(1, "mkdir mnt; ztfs mount models/m.safetensors mnt --log mnt/log", "would hide")
	s.Fails(1, "ztfs mount models/m.safetensors mnt --output mnt/out.gguf", "would hide")
	assert.Equal(t, "", s.Run("ls -A mnt").Stdout)
}

func TestContainerChangesUnderTheMount(t *testing.T) {
	for name, change := range map[string]string{
		"truncated":   "truncate -s 100000 m.safetensors",
		"overwritten": "cp other.safetensors m.safetensors",
		"patched":     "dd if=/dev/zero of=m.safetensors bs=4096 seek=3 count=1 conv=notrunc",
		"renamedOver": "mv other.safetensors m.safetensors",
		"removed":     "rm m.safetensors",
	} {
		t.Run(name, func(t *testing.T) {
			s := withSample(t, "m.safetensors")
			other := harness.Sample()
			other.Tensors[0] = model.NewTensor("embed", convert.BFloat16, []int64{512, 256}, modeltest.Random("other", convert.Uint8, 1<<18).Data())
			s.WriteModel("other.safetensors", other)
			s.Run("touch -d yesterday m.safetensors")
			want := s.Unpacked("m.safetensors")
			s.Mount("m.safetensors", "mnt")
			s.Run(change)

			for _, file := range []string{"embed.bin", "layer.bias.bin", ".slice/:/embed.bin"} {
				got, err := os.ReadFile(s.Path("mnt/" + file))
				if name == "renamedOver" || name == "removed" {
					require.NoError(t, err)
					assert.Equal(t, want[path.Base(file)], string(got))
				} else {
					assert.ErrorIs(t, err, syscall.EIO, file)
					assert.Contains(t, s.Log(), "changed by another program")
				}
			}
			assert.Equal(t, want["embed.json"], string(s.Read("mnt/embed.json")))
			s.Run("ztfs umount mnt")
		})
	}
}

func TestForegroundMountPacksOnInterrupt(t *testing.T) {
	s := withSample(t, "m.safetensors")
	command := s.Command("exec ztfs mount -f --rw --log log m.safetensors mnt")
	require.NoError(t, command.Start())
	s.Await("it has mounted", func() bool { return s.Mounted("mnt") })
	s.Run("rm mnt/embed.bin")
	require.NoError(t, s.Daemon("mnt").Signal(syscall.SIGINT))
	require.NoError(t, command.Wait())
	assert.NotContains(t, s.Unpacked("m.safetensors"), "embed.bin")
	assert.Contains(t, string(s.Read("log")), "1 removed")
}

func TestMountHelper(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Run(`ln -s "$(command -v ztfs)" mount.ztfs; mkdir mnt`)
	s.Run("./mount.ztfs m.safetensors mnt -f -o ro")
	assert.False(t, s.Mounted("mnt"), "-f is a dry run")
	s.Fails(2, "./mount.ztfs m.safetensors mnt -o bogus", "bogus")
	s.Run("./mount.ztfs m.safetensors mnt -n -o rw,nofail,x-systemd.automount,cache_size=64M")
	s.Fails(1, "rm mnt/embed.bin", "Read-only")
	s.Run("ztfs umount mnt; ztfs m.safetensors mnt -o rw,edit,dev,suid; rm mnt/embed.bin; ztfs umount mnt")
}

// A shell keeps the symlink in $PWD, and ".." must not cancel it: a file of the same name lies there.
func TestDotDotMeansWhatItDoesToOtherPrograms(t *testing.T) {
	s := withSample(t, "real/m.safetensors")
	s.Run("mkdir real/work real/cache; ln -s real/work link; echo bystander | tee m.safetensors >out.gguf")
	s.Run(`cd link
		ztfs ls ../m.safetensors
		ztfs convert --force ../m.safetensors ../out.gguf
		ztfs extract ../out.gguf ../files
		ztfs pack ../files ../packed.zt
		ztfs mount --rw --log ../log --cache-dir ../cache ../m.safetensors ../mnt`)
	s.Daemon("real/mnt")
	s.Run("cd link; rm ../mnt/embed.bin; ztfs status ../mnt | grep embed.bin; ztfs umount --output ../less.zt ../mnt")

	assert.Equal(t, "link\nm.safetensors\nout.gguf\nreal\n", s.Run("ls").Stdout)
	assert.Equal(t, "bystander\nbystander\n", s.Run("cat m.safetensors out.gguf").Stdout)
	s.Run("test -f real/log; ztfs diff link/../out.gguf link/../packed.zt; ztfs verify real/less.zt")
}

// Each case has a mount namespace of its own, with an empty /dev.
func TestMissingFUSESaysWhatToDo(t *testing.T) {
	s := inSharedFolder(t)
	s.Need("unshare")
	s.Need("setpriv")
	without := func(setup, user string) string {
		return fmt.Sprintf("unshare -m sh -ec 'mount -t tmpfs none /dev; touch /dev/null; chmod 666 /dev/null; %s; %s ztfs mount m.safetensors mnt'", setup, user)
	}
	asAlice := fmt.Sprintf("setpriv --reuid %d --regid %[1]d --clear-groups", alice)
	hideHelpers := "for helper in $(which -a fusermount3 fusermount /bin/fusermount3); do mount --bind /dev/null $helper; done"
	s.Fails(1, without("true", ""), "there is no /dev/fuse", "--device /dev/fuse")
	s.Fails(1, without("install -m 600 /dev/null /dev/fuse", asAlice), "chmod 666 /dev/fuse")
	s.Fails(1, without("install -m 666 /dev/null /dev/fuse; "+hideHelpers, asAlice), "install the fuse3 package")
	assert.False(t, s.Exists("mnt"))
}

func TestSuggestedCommandsCanBePasted(t *testing.T) {
	s := withSample(t, "m.gguf")
	const dir = `"it's (new)"`
	for _, suggesting := range []string{"ztfs mount m.gguf " + dir, "ztfs mount -q m.gguf " + dir + "; ztfs umount m.gguf"} {
		said := s.Try(suggesting).Stderr
		s.Daemon(dir)
		s.Run(regexp.MustCompile("ztfs umount [^`]*").FindString(said))
		require.False(t, s.Mounted("it's (new)"), said)
	}
}
