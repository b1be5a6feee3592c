package integration

import (
	"archive/zip"
	"bytes"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
)

func TestChangesAreFoundWhenAFolderComesToMeanAnotherModel(t *testing.T) {
	s := withSample(t, "model/tuned.safetensors")
	s.Write("model/config.json", []byte("{}\n"))
	daemon := s.Mount("--rw model", "mnt")
	s.Run(someEdits + "; echo more >>__files__/config.json")
	want := s.Tree("mnt")
	s.Kill(daemon)
	s.Fails(1, "ztfs umount mnt", "left behind")
	s.Run("cp -p model/tuned.safetensors model/model.safetensors; for copy in commit discard resume; do cp -a model $copy; done")

	assert.Contains(t, s.Run("ztfs ls model").Stderr, "tuned.safetensors has a staging folder")
	assert.Regexp(t, `(?s)tuned.safetensors.*embed.bin`, s.Run("ztfs status model").Stdout)
	s.Run("ztfs discard discard; cmp discard/tuned.safetensors discard/model.safetensors")
	assert.False(t, s.Exists("discard/tuned.safetensors.staging"))
	s.Mount("--resume resume", "mnt")
	assert.Equal(t, want, s.Tree("mnt"))
	s.Run("ztfs umount mnt; ztfs commit commit")
	for _, dir := range []string{"resume", "commit"} {
		s.Run("cd " + dir + "; cmp model.safetensors ../model/model.safetensors; rm model.safetensors")
		assert.Equal(t, want, s.Unpacked(dir))
	}

	s.Run("cp -a model/tuned.safetensors.staging model/gone.safetensors.staging")
	s.Fails(1, "ztfs discard model", "several", "gone.safetensors", "tuned.safetensors")
	assert.Regexp(t, `(?s)gone.safetensors.*tuned.safetensors`, s.Run("ztfs status model").Stdout)
}

func TestAModelOneLevelDownIsEditedInPlace(t *testing.T) {
	s := withSample(t, "repo/weights/model.safetensors")
	s.Write("repo/config.json", []byte("{}"))
	s.Write("repo/1_Pooling/config.json", []byte("{}"))
	s.Mount("--rw repo", "mnt")
	s.Run(someEdits + "; echo '[]' >__files__/1_Pooling/config.json")
	want := s.Tree("mnt")
	s.Run("ztfs umount mnt")
	assert.Equal(t, want, s.Unpacked("repo"))
	assert.Equal(t, "[]\n", string(s.Read("repo/1_Pooling/config.json")))
}

func TestAnotherProgramsEditOfALooseFileIsNotOverwritten(t *testing.T) {
	s := withSample(t, "model/model.safetensors")
	s.Run("cd model; echo old | tee config.json notes.txt README.md")
	daemon := s.Mount("--rw model", "mnt")
	s.Run("echo ours >mnt/__files__/config.json; echo ours >mnt/__files__/new.txt; echo ours >>mnt/__files__/notes.txt")
	s.Run("echo theirs | tee model/config.json model/README.md")
	s.Fails(1, "ztfs umount mnt --force", "another program", "config.json", "--allow changed-source")

	s.Kill(daemon)
	s.Fails(1, "ztfs umount mnt", "left behind")
	s.Run("echo theirs >model/new.txt")
	s.Fails(1, "ztfs commit model", "another program", "config.json", "new.txt")
	s.Run("cp -a model appended; echo OLD >appended/notes.txt")
	s.Fails(1, "ztfs commit appended --output out/", "notes.txt", "--allow changed-source")
	s.Run("mv model/config.json model/new.txt .; ztfs commit model")
	assert.Equal(t, "ours\nours\nold\nours\ntheirs\n", s.Run("cd model; cat config.json new.txt notes.txt README.md").Stdout)
}

func TestShardsWithoutAnIndexStayACompleteSet(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	writeSharded(s, "model")
	s.Run("rm model/*.index.json")
	s.Mount("--rw model", "mnt")
	s.Run("rm mnt/layer.weight.bin; ztfs umount mnt")
	assert.Equal(t, []string{"embed", "layer.bias"}, tensorNames(s, "model"))
	assert.Len(t, s.Tree("model"), 4)
}

func TestEveryCommandNamesWhatIsLeftOut(t *testing.T) {
	s := withSample(t, "m.gguf")
	s.Run("printf signature >>m.gguf")
	want := []model.Omission{{Name: "trailing bytes", Size: 9, Reason: "they follow the last tensor", File: "m.gguf"}}
	for _, command := range []string{"ls", "verify", "info", "stats", "meta ls"} {
		var result struct {
			LeftOut []model.Omission `json:"left_out"`
		}
		s.JSON("ztfs "+command+" --json m.gguf", &result)
		assert.Equal(t, want, result.LeftOut, command)
	}
	for _, command := range []string{"ls m.gguf", "verify m.gguf", "diff m.gguf m.gguf", "convert m.gguf m.zt", "extract m.gguf tree"} {
		assert.Contains(t, s.Run("ztfs "+command).Stderr, "trailing bytes (9 B)", command)
	}
	assert.Contains(t, s.Run("ztfs mount m.gguf mnt").Stderr, "trailing bytes (9 B)")
	s.Daemon("mnt")
	assert.Contains(t, s.Run("ztfs status --json mnt; ztfs umount mnt").Stdout, `"left_out"`)
}

func TestDiffComparesWhatIsLeftOut(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteModel("a/model.safetensors", harness.Sample())
	s.WriteModel("a/model.gguf", harness.Sample())
	s.Run("cp -r a b; ztfs diff a b; ztfs convert a written/; ztfs diff a written")
	for script, says := range map[string]string{
		"echo >>c/model.gguf":                      "changed unshown model.gguf\n",
		"cp c/model.safetensors c/mtp.safetensors": "added unshown mtp.safetensors\n",
		"ln -s nowhere c/x; ln -s else b/x":        "not compared x\n",
	} {
		result := s.Try("rm -rf c b/x; cp -r a c; " + script + "; ztfs diff b c")
		assert.Equal(t, [2]any{1, says}, [2]any{result.Status, result.Stdout})
	}
}

func TestAPackDropsUnshownBytesOnlyIfAllowed(t *testing.T) {
	s := withSample(t, "m.gguf")
	s.WriteModel("m.tsar", harness.Sample())
	archive, err := zip.NewReader(bytes.NewReader(s.Read("m.tsar")), int64(len(s.Read("m.tsar"))))
	require.NoError(t, err)
	var extended bytes.Buffer
	w := zip.NewWriter(&extended)
	for _, member := range archive.File {
		require.NoError(t, w.Copy(member))
	}
	_, err = w.Create("LICENSE")
	require.NoError(t, err)
	require.NoError(t, w.Close())
	s.Write("m.tsar", extended.Bytes())
	s.WriteModel("signed.tsar", harness.Sample())
	s.Run("printf signature | tee -a m.gguf >>signed.tsar")
	s.Write("m.mtx", []byte("%%MatrixMarket matrix array real general\n1 1\n2 % measured twice\n"))

	for file, part := range map[string]string{"m.gguf": "trailing bytes", "m.tsar": "LICENSE", "signed.tsar": "trailing bytes", "m.mtx": "comments (16 B)"} {
		before := s.Read(file)
		s.Fails(1, "ztfs meta set --force "+file+" key value", "would lose", part, "--allow left-out")
		s.Mount("--rw "+file, "mnt")
		s.Fails(1, `echo '{"metadata": {"key": 1}}' >mnt/__metadata__.json; ztfs umount mnt`, "would lose", part)
		require.Equal(t, before, s.Read(file))
		assert.Contains(t, s.Run("ztfs umount --allow left-out mnt").Stderr, part)
		assert.Empty(t, s.Run("ztfs ls "+file).Stderr)
	}
}

func TestTheRemedyForTrailingBytesWorks(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	writeSharded(s, "my model")
	s.Run("echo >>'my model/model-00002-of-00003.safetensors'")
	remedy := regexp.MustCompile("`(truncate .*)`").FindStringSubmatch(s.Try("ztfs ls 'my model'").Stderr)
	require.NotNil(t, remedy)
	s.Run(remedy[1] + "; ztfs verify 'my model'")
}
