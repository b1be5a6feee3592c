package fs

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

var (
	destSeed   = flag.Uint64("dest.seed", 1, "the seed of the random destinations")
	destRounds = flag.Int("dest.rounds", 4, "how often each kind of destination is tried in each state")
)

// destKind is a way to name a destination, within the folder d.
type destKind struct {
	output   string
	settings Settings
	// opened is the name by which the result is read.
	opened string
	tree   bool
}

var destKinds = map[string]destKind{
	"file":           {output: "d/m.safetensors", opened: "d/m.safetensors"},
	"gguf":           {output: "d/m.gguf", opened: "d/m.gguf"},
	"shards":         {output: "d/m.safetensors", opened: "d/m.safetensors.index.json", settings: Settings{MaxShardSize: 1}},
	"splits":         {output: "d/m.gguf", opened: "d/m-00001-of-00002.gguf", settings: Settings{MaxShardSize: 1}},
	"folder":         {output: "d/out/", opened: "d/out"},
	"sharded folder": {output: "d/out/", opened: "d/out", settings: Settings{MaxShardSize: 1}},
	"gguf folder":    {output: "d/out/", opened: "d/out", settings: Settings{Format: "gguf"}},
	"tree":           {output: "d/out/", opened: "d/out", tree: true},
}

// site is a folder with two models, old/ and new/, and a destination d/ with bystanders.
type site struct {
	*testing.T
	dir    string
	random *rand.Rand
	kind   destKind
}

// Every byte of a model's tensors is its mark.
const oldMark, editedMark, newMark = "o", "e", "n"

func newSite(t *testing.T, kind destKind, random *rand.Rand) site {
	s := site{T: t, dir: t.TempDir() + "/", random: random, kind: kind}
	for name, mark := range map[string]string{"old": oldMark, "new": newMark} {
		s.put(name+"/config.json", `{"of": "`+name+`"}`)
		s.put(name+"/tokenizer_config.json", `{"of": "`+name+`"}`)
		var tensors []*model.Tensor
		for _, name := range []string{"a", "b"} {
			tensor := modeltest.Random(name, convert.Float32, 2048)
			tensor.Parts[0].Data = mmapio.Bytes([]byte(strings.Repeat(mark, 4*2048)))
			tensors = append(tensors, tensor)
		}
		writeModel(t, s.dir+name+"/model.safetensors", tensors...)
	}
	s.put("old/chat_template.jinja", "would win")
	s.put("d/other-00001-of-00002.safetensors", "a bystander")
	return s
}

func (s site) put(name, content string) {
	require.NoError(s, os.MkdirAll(filepath.Dir(s.dir+name), 0o755))
	require.NoError(s, os.WriteFile(s.dir+name, []byte(content), 0o644))
}

func (s site) convert(source string, kind destKind, force bool, d disk.Disk) error {
	kind.settings.Force = force
	v, err := Edit(s.Context(), Options{Source: s.dir + source, Output: s.dir + kind.output, Settings: kind.settings, Log: quiet, disk: d})
	if err != nil {
		return err
	}
	_, err = v.Pack(Request{tree: kind.tree}, noProgress)
	return errors.Join(err, v.Close())
}

// marks reads DEST as any command would, and returns the distinct bytes of its tensors.
func (s site) marks(kind destKind) string {
	if kind.tree {
		Recover(s.Context(), s.dir+kind.opened+"/model", quiet) //nolint:errcheck // What it leaves is judged.
		a, _ := os.ReadFile(s.dir + kind.opened + "/a.bin")
		b, _ := os.ReadFile(s.dir + kind.opened + "/b.bin")
		return distinctBytes(append(a, b...))
	}
	v, err := Open(s.Context(), Options{Source: s.dir + kind.opened, Log: quiet})
	if err != nil {
		return ""
	}
	defer v.Close()
	var all []byte
	for _, tensor := range v.Container().Tensors {
		all = append(all, modeltest.Bytes(s.T, tensor.Data())...)
	}
	return distinctBytes(all)
}

func distinctBytes(all []byte) string {
	return string(slices.Compact(slices.Sorted(slices.Values(all))))
}

// fill writes the old model to DEST, privately, in some way that the new one replaces. It returns that way.
func (s site) fill() destKind {
	var alike []destKind
	for _, name := range slices.Sorted(maps.Keys(destKinds)) {
		other := destKinds[name]
		if other.opened == s.kind.opened && other.tree == s.kind.tree || other.output == s.kind.output && s.kind.settings.MaxShardSize > 0 && !other.tree {
			alike = append(alike, other)
		}
	}
	earlier := alike[s.random.IntN(len(alike))]
	require.NoError(s, s.convert("old", earlier, false, disk.Disk{Simulated: true}))
	for name := range filesIn(s.T, s.dir+"d") {
		require.NoError(s, os.Chmod(s.dir+"d/"+name, 0o600))
	}
	if strings.HasSuffix(s.kind.output, "/") {
		s.put(s.kind.output+"notes.txt", "a bystander")
	}
	return earlier
}

// link makes each file of DEST a link: to a file of the source if that has one of its kind, or else to a bystander.
func (s site) link() {
	for name := range filesIn(s.T, s.dir+"d") {
		target := s.dir + "new/" + filepath.Base(name)
		if name == "m.safetensors" {
			target = s.dir + "new/model.safetensors"
		}
		if _, err := os.Stat(target); err != nil {
			if "d/"+name == s.kind.output {
				continue // The user names this link, and so its target.
			}
			target = s.dir + "old/" + strings.ReplaceAll(name, "/", "-")
			require.NoError(s, os.Rename(s.dir+"d/"+name, target))
		}
		require.NoError(s, errors.Join(os.RemoveAll(s.dir+"d/"+name), os.Symlink(target, s.dir+"d/"+name)))
	}
}

// edit stages a change to every byte of the model at DEST. If tear is set, its pack then dies half way.
func (s site) edit(earlier destKind, tear bool) {
	var changed atomic.Int64
	dying := disk.Disk{Simulated: true, Intercept: func(call, path string) error {
		if !strings.Contains(path, ".staging") && (call == "write" || call == "rename") {
			changed.Add(1)
		}
		if changed.Load() > 1 {
			return syscall.EIO
		}
		return nil
	}}
	o := Options{Source: s.dir + earlier.opened, Access: ReadWrite, Settings: Settings{Patch: s.random.IntN(2) == 0}, Log: quiet, disk: dying}
	v, err := Edit(s.Context(), o)
	require.NoError(s, err)
	for _, name := range []string{"a.bin", "b.bin"} {
		require.NoError(s, write(name, 0, strings.Repeat(editedMark, 4*2048))(v))
	}
	if tear {
		if _, err := v.Pack(Request{}, noProgress); err != nil {
			require.ErrorIs(s, err, syscall.EIO)
		}
	}
	_ = v.Close() // Its disk may be dead.
}

// After any command, each file is as it was, or is what the command named, and DEST is wholly old or wholly new.
func TestEveryDestinationInEveryState(t *testing.T) {
	for i, name := range slices.Sorted(maps.Keys(destKinds)) {
		for j, state := range []string{"absent", "used", "linked", "pending", "torn"} {
			if destKinds[name].tree && (state == "pending" || state == "torn") {
				continue // A tree cannot be mounted.
			}
			t.Run(name+"/"+state, func(t *testing.T) {
				t.Parallel()
				random := rand.New(rand.NewPCG(*destSeed, uint64(10*i+j)))
				for round := range *destRounds {
					newSite(t, destKinds[name], random).try(state, round)
				}
			})
		}
	}
}

// try converts the new model to DEST: with --force and a sound disk at first, then without, and then with some call failing.
func (s site) try(state string, round int) {
	earlier := s.kind
	if state != "absent" {
		earlier = s.fill()
	}
	switch state {
	case "linked":
		s.link()
	case "pending", "torn":
		s.edit(earlier, state == "torn")
	}
	was := editedMark
	if state != "torn" {
		was = s.marks(earlier)
	}
	before := filesIn(s.T, filepath.Clean(s.dir))

	force, failAt := round != 1, 0
	if round > 1 {
		failAt = 1 + s.random.IntN(80)
	}
	var armed atomic.Bool
	armed.Store(true)
	err := s.convert("new", s.kind, force, failing(disk.Disk{Simulated: true}, &armed, func(n int) bool { return n == failAt }))
	story := fmt.Sprintf("round %d, over %+v, with call %d failing: %v", round, earlier, failAt, err)

	isNew := s.marks(s.kind) == newMark
	linksToSource := state == "linked" && s.kind.output == "d/m.safetensors" && earlier.opened == s.kind.output
	switch {
	case state == "pending", linksToSource, !force && state != "absent":
		require.Error(s, err, story)
		isNew = false
	case failAt == 0:
		require.NoError(s, err, story)
	}
	after := filesIn(s.T, filepath.Clean(s.dir))
	if err == nil {
		require.True(s, isNew, story)
	} else if !isNew {
		require.Equal(s, was, s.marks(earlier), story)
		if state != "torn" {
			require.Equal(s, before, after, story)
		}
	}
	for name, content := range before {
		if !strings.HasPrefix(name, "d/") || strings.HasPrefix(name, "d/other") || name == "d/out/notes.txt" {
			require.Equal(s, content, after[name], "%s in %s", name, story)
		}
	}
	if err == nil && state != "linked" && state != "absent" {
		s.requireSuccession(before, after, story)
	}
	if state == "pending" {
		require.True(s, commit(s.T, disk.Disk{Simulated: true}, FileOf(s.dir+earlier.opened), packAll), story)
		require.Equal(s, editedMark, s.marks(earlier), story)
	}
}

// requireSuccession checks that nothing of the earlier model is left in the new one's way, and that it stays private.
func (s site) requireSuccession(before, after map[string]string, story string) {
	for name, content := range after {
		if extension := filepath.Ext(name); strings.HasPrefix(name, "d/") && !strings.HasPrefix(name, "d/other") &&
			slices.Contains([]string{".safetensors", ".gguf", ".bin"}, extension) {
			require.NotEqual(s, before[name], content, "%s in %s", name, story)
			info, err := os.Stat(s.dir + name)
			require.NoError(s, err)
			require.Equal(s, os.FileMode(0o600), info.Mode(), "%s in %s", name, story)
		}
	}
	if template, had := before["d/out/chat_template.jinja"]; had {
		require.NotContains(s, after, "d/out/chat_template.jinja", story)
		require.Equal(s, template, after["d/out/model.files/chat_template.jinja"], story)
	}
}
