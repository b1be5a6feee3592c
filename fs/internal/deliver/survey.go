package deliver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// A label is its version, the file's role, and the job's identity. One of another version counts as none.
const (
	partLabel  = "v1 part "
	entryLabel = "v1 entry "
)

func (j Job) label(name string) string {
	if name == j.entry() {
		return entryLabel + j.Identity
	}
	return partLabel + j.Identity
}

// joins reports whether the job builds on what other runs have finished.
func (j Job) joins() bool { return j.Resume || j.Share != nil }

func (j Job) names() []string {
	names := make([]string, len(j.Outputs))
	for i, out := range j.Outputs {
		names[i] = out.Name
	}
	return names
}

// survey is what the destination holds.
type survey struct {
	// labels has the files that the model replaces: its namesakes, and earlier weights.
	labels map[string]string
	// weights are those of them that hold tensors, whichever job wrote them.
	weights []string
	// rivals would be applied to the new model. others are of no concern to it.
	rivals, others []string
}

func (j Job) survey(ctx context.Context) (survey, error) {
	existing, err := j.list(ctx)
	if err != nil {
		return survey{}, err
	}
	names := j.names()
	s := survey{labels: map[string]string{}}
	var weights []string
	if j.Folder {
		weights, s.rivals = formats.Displaced(existing, names)
	}
	// Only a sharded file succeeds the shards of its name.
	isSharded := formats.WholeName(j.entry()) != j.entry() && len(names) > 1
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRequests)
	for _, name := range existing {
		isShard := isSharded && formats.WholeName(name) == formats.WholeName(j.entry())
		if !isShard && !slices.Contains(names, name) && !slices.Contains(weights, name) {
			if j.Folder && !slices.Contains(s.rivals, name) {
				s.others = append(s.others, name)
			}
			continue
		}
		if slices.Contains(weights, name) || formats.WholeName(name) == formats.WholeName(j.entry()) {
			s.weights = append(s.weights, name)
		}
		group.Go(func() error {
			label, err := j.To.Check(ctx, name)
			if errors.Is(err, fs.ErrNotExist) { // Another worker has removed it.
				return nil
			}
			if err != nil {
				return fmt.Errorf("%s: %w", j.To.Address(name), err)
			}
			mu.Lock()
			defer mu.Unlock()
			s.labels[name] = label
			return nil
		})
	}
	return s, group.Wait()
}

// list returns the files at the top and in the subfolders that concern the model, and the names of other subfolders.
func (j Job) list(ctx context.Context) (existing []string, _ error) {
	names := j.names()
	for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
		found, err := j.To.List(ctx, queue[0])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", j.To.Address(queue[0]), err)
		}
		for _, name := range found {
			name, isFolder := strings.CutSuffix(name, "/")
			name = path.Join(queue[0], name)
			isWithin := func(output string) bool { return strings.HasPrefix(output, name+"/") }
			switch {
			case name == "lost+found" || strings.HasSuffix(name, paths.StagingSuffix):
			case !isFolder:
				existing = append(existing, name)
			case slices.Contains(names, name):
				return nil, fmt.Errorf("%s is a folder; remove it, or name another DEST", j.To.Address(name))
			case slices.ContainsFunc(names, isWithin) || j.Folder && name == formats.TemplatesDir:
				queue = append(queue, name)
			default:
				existing = append(existing, name+"/")
			}
		}
	}
	return existing, nil
}

// old returns the files that must go before the first new one appears. Those that
// a loader opens come first, so that what is left at any time is no model.
func (j Job) old(found survey) (first, then []string) {
	for _, name := range slices.Sorted(maps.Keys(found.labels)) {
		switch {
		case found.labels[name] == j.label(name):
		case name == j.entry() && len(j.Outputs) == 1 && j.Force: // Its commit replaces it in one step.
		case name == model.ConfigFile || isEntry(name):
			first = append(first, name)
		default:
			then = append(then, name)
		}
	}
	return first, then
}

func isEntry(name string) bool {
	isFirstSplit := strings.Contains(name, "-00001-of-") && path.Ext(name) == ".gguf"
	return isFirstSplit || strings.HasSuffix(name, ".index.json")
}

// check refuses a destination that the job may not change.
func (j Job) check(found survey) error {
	first, then := j.old(found)
	old := slices.Concat(first, then)
	if i := slices.IndexFunc(slices.Concat(old, found.rivals), j.Reads); i >= 0 {
		return fmt.Errorf("%s is one of the source's own files, and would be gone before it is read; name another DEST",
			j.To.Address(slices.Concat(old, found.rivals)[i]))
	}
	if j.Force {
		return nil
	}
	isUnfinished := func(name string) bool { return strings.HasPrefix(found.labels[name], partLabel) }
	foreign := slices.Concat(slices.DeleteFunc(slices.Clone(old), isUnfinished), found.rivals)
	hasBegun := len(found.labels) > len(old)
	if !hasBegun || !j.joins() {
		foreign = append(foreign, found.others...)
	}
	switch {
	case len(foreign) > 0 || !j.joins() && found.labels[j.entry()] != "":
		if len(foreign) == 0 {
			foreign = []string{j.entry()}
		}
		return fmt.Errorf("%s already holds %s; replace the model there with --force, or name another DEST",
			j.To.Address("."), printable.Some(foreign))
	case len(old) > 0 && !j.Resume:
		return fmt.Errorf("%s holds unfinished work from another source, other steps or another ztfs (%s); "+
			"replace it with --force, or name another DEST", j.To.Address("."), printable.Some(old))
	case hasBegun && !j.joins():
		return fmt.Errorf("%s holds a part of this model; finish it with --resume, or start again with --force",
			j.To.Address("."))
	}
	return nil
}

// removeOld looks again, since other workers may have put new shards in the place of old ones.
func (j Job) removeOld(ctx context.Context, found survey) error {
	if first, then := j.old(found); len(first)+len(then) == 0 {
		return nil
	}
	found, err := j.survey(ctx)
	if err != nil {
		return err
	}
	if err := j.check(found); err != nil {
		return err
	}
	first, then := j.old(found)
	if err := j.removeAll(ctx, first); err != nil {
		return err
	}
	return j.removeAll(ctx, then)
}

func (j Job) removeAll(ctx context.Context, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRequests)
	for _, name := range names {
		group.Go(func() error {
			if err := j.To.Remove(ctx, name); err != nil {
				return fmt.Errorf("removing %s: %w", j.To.Address(name), err)
			}
			return nil
		})
	}
	return group.Wait()
}
