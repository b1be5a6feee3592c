package fs

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/disk/crashsim"
	"ztfs/internal/modeltest"
)

var (
	crashSeed   = flag.Uint64("crash.seed", 1, "the seed of the simulated power cuts")
	crashRounds = flag.Int("crash.rounds", 1, "how many power cuts with random losses each call gets")
)

// smallTensor has enough elements to span several blocks.
const smallTensor = 5000

// trial runs a job on the simulator, and judges what each crash leaves.
type trial struct {
	*testing.T
	job
	dir, file string
	random    *rand.Rand

	original, edited map[string]string // the files before and after the pack
	trees            []string          // what the editor shows before any edit, and after each
	tried            map[string]bool
}

// promise is what must survive a crash: one of the trees from least to most, or the finished pack.
type promise struct {
	least, most int
	packed      bool
}

func newTrial(t *testing.T, j job) *trial {
	return &trial{T: t, job: j, dir: t.TempDir(), random: rand.New(rand.NewPCG(*crashSeed, 0)), tried: map[string]bool{}}
}

func (tr *trial) allSynced(p promise) bool { return p.least == len(tr.trees)-1 }

func treeOf(t *testing.T, v *Editor, dir string) (all string) {
	for _, name := range slices.Sorted(slices.Values(v.tree.Area.List(dir))) {
		name = path.Join(dir, name)
		if file, _ := v.tree.Area.Lookup(name); file == nil {
			all += treeOf(t, v, name)
		} else {
			all += fmt.Sprintln(name, digest(modeltest.Bytes(t, file)))
		}
	}
	return all
}

// run edits and packs, and returns the promise of each moment. The process is killed at call killAt of the pack, unless that is 0.
func (tr *trial) run(killAt int) (_ *crashsim.Recorder, promises []promise, killed bool) {
	crashsim.Image{}.Restore(tr.T, tr.dir)
	options := tr.setUp(tr.T, tr.dir, smallTensor)
	tr.original = filesIn(tr.T, tr.dir)
	recorder := crashsim.Record(tr.T, tr.dir)
	var packing, dead atomic.Bool
	options.disk = failing(recorder.Disk("first"), &packing, func(n int) bool {
		return n == killAt && !dead.Swap(true) || dead.Load()
	})
	var now promise
	holdUntilNow := func() {
		promises = append(promises, slices.Repeat([]promise{now}, recorder.Now()-len(promises))...)
	}
	v, err := Edit(tr.Context(), options)
	require.NoError(tr, err)
	tr.file, tr.trees = v.File(), []string{treeOf(tr.T, v, ".")}
	for _, e := range tr.edits() {
		now.most++
		require.NoError(tr, e.apply(v))
		tr.trees = append(tr.trees, treeOf(tr.T, v, "."))
		if holdUntilNow(); e == nil {
			now.least = now.most
		}
	}
	packing.Store(true)
	_, err = v.Pack(Request{}, noProgress)
	err = errors.Join(err, v.Close())
	holdUntilNow()
	if now.packed = !dead.Load(); now.packed {
		require.NoError(tr, err)
		tr.edited = filesIn(tr.T, tr.dir)
	}
	return recorder, append(promises, now), dead.Load()
}

// crash tries power cuts at one moment. With again, the recovery from one of them is cut off in turn.
func (tr *trial) crash(recorder *crashsim.Recorder, moment int, p promise, again bool, story string) {
	story += fmt.Sprintf("a crash at moment %d, after %s; ", moment, recorder.Call(moment))
	lucks := []crashsim.Luck{crashsim.LoseAll, crashsim.KeepAll}
	for range *crashRounds {
		lucks = append(lucks, crashsim.Seeded(tr.random.Uint64()))
	}
	for i, luck := range lucks {
		// A disk that drops out loses the same writes without a reboot.
		image, boot := recorder.Crash(moment, luck), []string{"first", fmt.Sprint(tr.random.Uint64())}[tr.random.IntN(2)]
		key := fmt.Sprint(image.Digest(), p, boot == "first")
		if again := again && i == len(lucks)-1; again {
			image.Restore(tr.T, tr.dir)
			tr.recoverAndCrash(crashsim.Record(tr.T, tr.dir), boot, p, story)
		} else if !tr.tried[key] {
			tr.tried[key] = true
			image.Restore(tr.T, tr.dir)
			tr.judge(disk.Disk{Simulated: true, Boot: boot}, p, story)
		}
	}
}

func (tr *trial) recoverAndCrash(recorder *crashsim.Recorder, boot string, p promise, story string) {
	start := recorder.Now()
	tr.judge(recorder.Disk(boot), p, story)
	recorder.Stop()
	for moment := start + 1; moment <= recorder.Now(); moment++ {
		tr.crash(recorder, moment, p, false, story)
	}
}

// judge looks at the files as another program would, then as any ztfs command does, and then commits.
func (tr *trial) judge(d disk.Disk, p promise, story string) {
	finished := false
	defer func() {
		if !finished {
			tr.Log("this followed " + story)
		}
	}()
	tr.requireWholeFiles(p)
	v, err := Open(tr.Context(), Options{Source: tr.dir + "/" + cmp.Or(tr.opened(), tr.model), Log: quiet, disk: d})
	if err == nil {
		require.NoError(tr, v.Close())
	}
	before := filesIn(tr.T, tr.dir)
	require.Contains(tr, []map[string]string{tr.original, tr.edited}, before, "opening it: %v", err)
	packed, last := maps.Equal(before, tr.edited), tr.trees[len(tr.trees)-1]
	if packed || tr.output == "" {
		require.NoError(tr, err)
	}

	shown := tr.trees[0]
	pending := commit(tr.T, d, tr.file, func(v *Editor) bool {
		shown = treeOf(tr.T, v, ".")
		return shown == last
	})
	if packed {
		require.False(tr, pending, "the changes would be applied twice")
		shown = last
	}
	require.Contains(tr, tr.trees[p.least:p.most+1], shown)
	if shown == last {
		require.Equal(tr, tr.edited, filesIn(tr.T, tr.dir))
	}
	finished = true
}

// opened returns the name by which the output is opened.
func (j job) opened() string {
	if j.settings.MaxShardSize > 0 && path.Ext(j.output) != "" {
		return j.output + ".index.json"
	}
	return j.output
}

func (tr *trial) requireWholeFiles(p promise) {
	now := filesIn(tr.T, tr.dir)
	_, err := os.Stat(tr.dir + "/" + tr.output)
	if newFolder := strings.HasSuffix(tr.output, "/") && tr.existing == ""; p.packed || newFolder && err == nil {
		require.Equal(tr, tr.edited, now)
	}
	for _, files := range []map[string]string{now, tr.original} {
		for file := range files {
			if !tr.settings.Patch || now[file] == "" {
				require.Contains(tr, []string{tr.original[file], tr.edited[file]}, now[file], file)
			}
		}
	}
}

func eachJob(t *testing.T, body func(*trial)) {
	for name, j := range jobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			body(newTrial(t, j))
		})
	}
}

func TestPowerCutAtEveryCall(t *testing.T) {
	eachJob(t, func(tr *trial) {
		recorder, promises, _ := tr.run(0)
		recorder.Stop()
		for moment, p := range promises {
			if tr.fromStart || tr.allSynced(p) {
				tr.crash(recorder, moment, p, tr.random.IntN(100) == 0, "")
			}
		}
	})
}

// What a killed pack has written is still in memory only, so recovery must sync what it relies on.
func TestPowerCutWhileAKilledPackIsFinished(t *testing.T) {
	eachJob(t, func(tr *trial) {
		whole, promises, _ := tr.run(0)
		whole.Stop()
		start := slices.IndexFunc(promises, tr.allSynced)
		for moment := start; moment < whole.Now(); moment++ {
			if call := whole.Call(moment); !strings.HasPrefix(call, "rename ") && !strings.HasPrefix(call, "insert ") {
				continue
			}
			recorder, promises, killed := tr.run(moment - start + 1)
			require.True(tr, killed)
			tr.recoverAndCrash(recorder, "first", promises[len(promises)-1], "a kill after "+whole.Call(moment)+"; ")
		}
	})
}
