package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
)

// Two users who need no account.
const alice, mallory = 61001, 61002

// inSharedFolder returns a shell whose folders anyone may write, like /tmp, with the sample as m.safetensors.
func inSharedFolder(t *testing.T) *harness.Shell {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	s := withSample(t, "m.safetensors")
	s.Run(fmt.Sprintf("chmod 755 ..; chmod 1777 . %s; mkdir -m 755 ../bin; install -m 755 %s ../bin", s.State, harness.Binary))
	s.Env = append(s.Env, "PATH="+s.Path("../bin")+":"+os.Getenv("PATH"))
	return s
}

// as runs a script as another user, and returns all that it printed.
func as(s *harness.Shell, uid uint32, script string) (string, error) {
	command := s.Command(script)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	said, err := command.CombinedOutput()
	return string(said), err
}

func succeedsAs(s *harness.Shell, uid uint32, script string) {
	s.T.Helper()
	said, err := as(s, uid, script)
	require.NoError(s.T, err, "%s\n%s", script, said)
}

func failsAs(s *harness.Shell, uid uint32, script, words string) {
	s.T.Helper()
	said, err := as(s, uid, script)
	assert.Error(s.T, err, script)
	assert.Regexp(s.T, words, said, script)
}

func TestWorkingFilesArePrivateWhateverTheUmask(t *testing.T) {
	needProc(t)
	s := inSharedFolder(t)
	header := fmt.Sprintf(`{"t":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]}}`, 16*mib)
	forged{head: sized(header), hole: 16 * mib}.write(s, "large.safetensors")
	s.Run("ztfs convert large.safetensors m.zt --format zt1 --compress zstd; mkdir -m 1777 cache")
	s.Run("umask 0; ztfs mount --rw --log log --cache-size 1MiB --cache-dir cache m.zt mnt")
	daemon := s.Daemon("mnt")
	s.Run("umask 0; cat mnt/.slice/::-1/t.bin >/dev/null; echo secret >mnt/t.tmp; chmod 666 mnt/t.tmp; sync mnt/t.tmp")

	assert.Empty(t, s.Run("find m.zt.staging log cache/ "+s.State+"/ztfs-0 ! -type s ! -path cache/ -perm /077").Stdout)
	assert.Empty(t, s.Run("ls -A cache").Stdout, "what spills has no name")
	assert.Empty(t, s.Run(fmt.Sprintf("for fd in $(find /proc/%d/fd -lname '*/cache/*'); do find -L $fd -perm /077; done", daemon.Pid)).Stdout)
	for _, script := range []string{"ls mnt/", "ls m.zt.staging", "cat log", "ls " + s.State + "/ztfs-0"} {
		failsAs(s, mallory, script, "Permission denied")
	}
	for _, script := range []string{"ztfs discard m.zt", "ztfs commit m.zt"} {
		failsAs(s, mallory, script, "not a staging folder of yours")
	}
	assert.Equal(t, "secret\n", string(s.Read("mnt/t.tmp")))
}

func TestPlantedStagingFolderIsNotTrusted(t *testing.T) {
	const plan = `echo '{}' >manifest.json; echo evil >new; : >ztfs.lock; echo '[{"from":"new","to":"../own/planted"}]' >plan.json`
	for name, plant := range map[string]string{
		"folder":  "mkdir -m 777 m.safetensors.staging; cd m.safetensors.staging; " + plan,
		"symlink": "ln -s own m.safetensors.staging",
		"fifo":    "mkfifo -m 666 m.safetensors.staging",
	} {
		t.Run(name, func(t *testing.T) {
			s := inSharedFolder(t)
			s.Run(fmt.Sprintf("mkdir own; touch own/ztfs.lock own/precious; chown -R %d own m.safetensors", alice))
			succeedsAs(s, mallory, plant)
			model, own := s.Read("m.safetensors"), s.Tree("own")

			for _, uid := range []uint32{alice, 0} {
				succeedsAs(s, uid, "ztfs ls m.safetensors")
				for _, command := range []string{"meta set m.safetensors k v", "commit m.safetensors", "discard m.safetensors"} {
					failsAs(s, uid, "ztfs "+command, "not a staging folder of yours")
				}
			}
			s.Mount("m.safetensors", "mnt")
			s.Fails(1, "cp mnt/embed.bin mnt/.staging/")
			assert.Equal(t, model, s.Read("m.safetensors"))
			assert.Equal(t, own, s.Tree("own"))
		})
	}
}

func TestPlantedStateFolderAndLogAreNotUsed(t *testing.T) {
	s := inSharedFolder(t)
	s.Write("precious", nil)
	succeedsAs(s, mallory, "ln -s precious log")
	s.Fails(1, "ztfs mount --log log m.safetensors mnt", "log")
	succeedsAs(s, mallory, "mkdir -m 777 state state/ztfs-0")
	s.Fails(1, "ZTFS_STATE_DIR=state ztfs mount m.safetensors mnt", "private folder")
	assert.Empty(t, s.Run("cat precious; ls -A state/ztfs-0").Stdout)
}

func TestAllowOtherLetsOthersOnlyRead(t *testing.T) {
	s := inSharedFolder(t)
	s.Mount("--rw --allow-other m.safetensors", "mnt")
	s.Run("cd mnt; mkdir __files__; echo a >__files__/a; cp embed.bin .staging/; chmod 666 *.* .staging/embed.bin __files__/a; chmod 777 . .staging __files__")
	s.Try(fmt.Sprintf("chown %d mnt mnt/embed.bin", mallory))
	want := s.Tree("mnt")

	succeedsAs(s, mallory, "cat mnt/embed.bin mnt/.as/float32/embed.bin >/dev/null")
	for _, script := range []string{
		"echo x >embed.bin", "echo x >>.staging/embed.bin", "echo x 1<>layer.bias.bin", "truncate -s 1 embed.bin", "echo x >__files__/a",
		"touch embed.bin", "chmod 600 embed.bin", "touch new.bin", "touch .staging/new.bin", "mkdir __files__/d",
		"rm -f embed.bin", "rm -f .staging/embed.bin", "mv embed.bin other.bin",
	} {
		failsAs(s, mallory, "cd mnt; "+script, "Permission denied|not permitted")
	}
	failsAs(s, mallory, "ztfs umount --discard mnt", "ztfs: ")
	assert.Equal(t, want, s.Tree("mnt"))
}

func TestExtractStaysInsideItsFolder(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("mkdir -p in a/b/outside")
	names := []string{"../outside/x", "../../x", s.Path("a/b/outside/x"), "d/../../../outside/x", "..", `..\outside\x`, "link/x", "../outside/x\x00"}
	for i, name := range names {
		tensor := fmt.Sprintf(`{%s:{"dtype":"U8","shape":[],"data_offsets":[0,1]}}`, strings.ReplaceAll(fmt.Sprintf("%q", name), `\x00`, `\u0000`))
		for kind, content := range map[string]string{
			"tensor.safetensors": sized(tensor) + "x",
			"file.npz":           zipped(member{name: "t.npy", content: npyFile("1", "")}, member{name: name, content: "x"}),
			"file.tsar":          zipped(member{name: tsarBundle, content: message(1, message(1, name))}, member{name: name, content: "x"}),
		} {
			source := filepath.Join("in", fmt.Sprint(i, kind))
			s.Write(source, []byte(content))
			result := s.Try("rm -rf a/b/dir; mkdir -p a/b/dir/__files__; ln -s ../../outside a/b/dir/__files__/link; ztfs extract --force " + source + " a/b/dir")
			if kind == "tensor.safetensors" {
				assert.Zero(t, result.Status, result.Stderr)
			}
			require.Empty(t, s.Run("find . -type f ! -path './in/*' ! -path './a/b/dir/*'").Stdout, "%s named %q", kind, name)
		}
	}
}
