package deliver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// maxRequests bounds the files that are looked at or committed at once.
const maxRequests = 16

// Job is one run of one worker.
type Job struct {
	To Destination
	// Outputs are all files of the model. The first is its entry, by which it is opened.
	Outputs []model.Output
	// Identity is a digest of all that decides their bytes.
	Identity string
	// Folder says that the model is to have the destination to itself.
	Folder bool
	// Reads reports whether a file of the destination is one of the job's sources.
	Reads func(name string) bool

	// Share, unless it is nil, limits the job to some shards.
	Share         *step.Share
	Force, Resume bool
	// Progress is told how many bytes have been written, and about how many there will be.
	Progress func(done, total int64)
}

// Result says what a job has done.
type Result struct {
	// Written and Kept name the files that it wrote, and those that it found finished.
	Written, Kept []string
	// Aside names the files that were moved to [AsideDir].
	Aside []string
	Bytes int64
}

// AsideDir takes the files of a used folder that a loader would prefer to the new ones.
const AsideDir = "model.files"

// run is a job in progress.
type run struct {
	Job
	Result
	found survey // at the start
	total int64
	// clear makes way for the first new file.
	clear func() error
}

// Run writes the job's shards, and then, unless it is a share, the rest of the model, with its entry last.
func (j Job) Run(ctx context.Context) (Result, error) {
	found, err := j.survey(ctx)
	if err != nil {
		return Result{}, err
	}
	if err := j.check(found); err != nil {
		return Result{}, err
	}
	j.To = j.To.Replacing(slices.Sorted(maps.Keys(found.labels)), found.weights)
	r := &run{Job: j, found: found}
	r.clear = sync.OnceValue(func() error { return j.removeOld(ctx, found) })
	shards, rest := j.split()
	// The identity does not cover every other file, so those are kept only of a model that is finished.
	shards, rest = r.missing(shards, true), r.missing(rest, r.had(j.entry()))
	fetchInTurn(shards, rest)
	if j.Share != nil {
		err = r.writeAll(ctx, shards)
	} else {
		err = r.finish(ctx, shards, rest)
	}
	// A digest fails at its last byte, so earlier shards may hold the damage.
	// After a refusal, a lone run has nothing to resume.
	if errors.Is(err, mmapio.ErrCorrupt) || errors.As(err, new(*model.LossError)) && !j.joins() {
		err = errors.Join(err, r.takeBack(ctx))
	}
	return r.Result, err
}

// fetchInTurn tells a remote source in which order the outputs will be read.
func fetchInTurn(groups ...[]model.Output) {
	var places []*model.Output
	var sources []mmapio.Source
	for _, outputs := range groups {
		for i, out := range outputs {
			if out.Data != nil {
				places, sources = append(places, &outputs[i]), append(sources, out.Data)
			}
		}
	}
	for i, linked := range mmapio.InTurn(sources) {
		places[i].Data = linked
	}
}

// takeBack removes the files that the run has committed.
func (r *run) takeBack(ctx context.Context) error {
	var committed []string
	for _, name := range r.Written {
		if label, _ := r.To.Check(ctx, name); label == r.label(name) && name != r.entry() {
			committed = append(committed, name)
		}
	}
	return r.removeAll(ctx, committed)
}

func (j Job) entry() string { return j.Outputs[0].Name }

// split returns the job's shards, and what only a finishing job writes.
func (j Job) split() (shards, rest []model.Output) {
	for _, out := range j.Outputs {
		if out.Name != j.entry() && formats.WholeName(out.Name) == formats.WholeName(j.entry()) {
			shards = append(shards, out)
		} else {
			rest = append(rest, out)
		}
	}
	if j.Share == nil {
		return shards, rest
	}
	// Neighbouring shards mostly come from neighbouring bytes of the source.
	start, end := j.Share.Bounds(int64(len(shards)))
	return shards[start:end], nil
}

// had reports whether an earlier run of the same job has written a file.
func (r *run) had(name string) bool { return r.found.labels[name] == r.label(name) }

// missing returns the outputs that are still to be written, and counts them.
func (r *run) missing(outputs []model.Output, mayKeep bool) (missing []model.Output) {
	for _, out := range outputs {
		if mayKeep && r.joins() && r.had(out.Name) {
			r.Kept = append(r.Kept, out.Name)
			continue
		}
		missing = append(missing, out)
		if out.Data != nil {
			r.total += out.Data.Size()
		}
	}
	return missing
}

// finish stores the entry before it commits anything else but shards. So a model of one file
// of weights, which may fail at its last tensor, costs the old model nothing until it is safe.
func (r *run) finish(ctx context.Context, shards, rest []model.Output) error {
	if err := r.writeAll(ctx, shards); err != nil {
		return err
	}
	var entry Pending
	if len(rest) > 0 && rest[0].Name == r.entry() {
		var err error
		if entry, err = r.put(ctx, rest[0]); err != nil {
			return err
		}
		defer entry.Abort()
		if err := entry.Wait(); err != nil {
			return r.failure(r.entry(), err)
		}
		rest = rest[1:]
	}
	isConfig := func(out model.Output) bool { return out.Name == model.ConfigFile }
	if err := r.writeAll(ctx, slices.DeleteFunc(slices.Clone(rest), isConfig)); err != nil {
		return err
	}
	if err := r.checkAndMoveRivals(ctx); err != nil {
		return err
	}
	if i := slices.IndexFunc(rest, isConfig); i >= 0 {
		if err := r.writeAll(ctx, rest[i:i+1]); err != nil {
			return err
		}
	}
	if entry != nil {
		if err := r.commit(ctx, r.entry(), entry); err != nil {
			return err
		}
	}
	r.To.Tidy(ctx, r.names())
	return nil
}

// writeAll reads one file after another, and commits each while the next is being read.
func (r *run) writeAll(ctx context.Context, outputs []model.Output) error {
	// A failure leaves the commits of earlier files to finish, since a later run keeps those.
	reading, stop := context.WithCancel(ctx)
	defer stop()
	var commits errgroup.Group
	commits.SetLimit(maxRequests)
	for _, out := range outputs {
		if reading.Err() != nil {
			break
		}
		pending, err := r.put(ctx, out)
		if err != nil {
			_ = commits.Wait() // One cause is enough.
			return err
		}
		commits.Go(func() error {
			defer pending.Abort()
			err := r.commit(ctx, out.Name, pending)
			if err != nil {
				stop()
			}
			return err
		})
	}
	if err := commits.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (r *run) put(ctx context.Context, out model.Output) (Pending, error) {
	before := r.Bytes
	pending, err := r.To.Put(ctx, out, r.label(out.Name), func(written int64) {
		r.Bytes = before + written
		r.Progress(min(r.Bytes, r.total), r.total)
	})
	if err != nil && !r.isDone(ctx, out.Name, err) {
		return nil, r.failure(out.Name, err)
	}
	r.Written = append(r.Written, out.Name)
	if err != nil {
		return finished{}, nil
	}
	return pending, nil
}

func (r *run) commit(ctx context.Context, name string, pending Pending) error {
	err := pending.Wait()
	if err == nil {
		if err := r.clear(); err != nil {
			return err
		}
		err = pending.Commit(r.Force || r.had(name))
	}
	if err != nil && !r.isDone(ctx, name, err) {
		return r.failure(name, err)
	}
	return nil
}

// isDone reports whether a write failed only because the file has been finished: by another
// worker, which may have tidied this one's parts away, or by a request whose answer was lost.
func (r *run) isDone(ctx context.Context, name string, err error) bool {
	if !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	label, _ := r.To.Check(ctx, name) // The first failure says more.
	return label == r.label(name)
}

// finished is a file that another worker has committed.
type finished struct{}

func (finished) Wait() error       { return nil }
func (finished) Commit(bool) error { return nil }
func (finished) Abort()            {}

func (r *run) failure(name string, err error) error {
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("another program has written %s meanwhile; replace it with --force, or name another DEST",
			r.To.Address(name))
	}
	return fmt.Errorf("writing %s: %w", r.To.Address(name), err)
}

// checkAndMoveRivals is the last look before the model can be opened.
func (r *run) checkAndMoveRivals(ctx context.Context) error {
	if len(r.Outputs) == 1 && !r.Folder {
		return nil
	}
	if err := r.clear(); err != nil {
		return err
	}
	found, err := r.survey(ctx)
	if err != nil {
		return err
	}
	shards, _ := r.split()
	for _, shard := range shards {
		if found.labels[shard.Name] != r.label(shard.Name) {
			return fmt.Errorf("another program has changed %s meanwhile; let it end, and finish with --resume",
				r.To.Address(shard.Name))
		}
	}
	if !r.Force || len(found.rivals) == 0 {
		return nil
	}
	for _, name := range found.rivals {
		if err := r.moveAside(ctx, name); err != nil {
			return fmt.Errorf("%s would win over the new files, and cannot be moved to %s/: %w",
				printable.Name(r.To.Address(name)), AsideDir, err)
		}
		r.Aside = append(r.Aside, name)
	}
	return nil
}

// moveAside gives the file a number if an earlier run has taken its name.
func (r *run) moveAside(ctx context.Context, name string) error {
	to := path.Join(AsideDir, name)
	for n := 1; ; n++ {
		_, err := r.To.Check(ctx, to)
		if errors.Is(err, fs.ErrNotExist) {
			return r.To.Move(ctx, name, to)
		}
		if err != nil {
			return err
		}
		to = fmt.Sprintf("%s.%d", path.Join(AsideDir, name), n)
	}
}
