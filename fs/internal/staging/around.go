package staging

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/replace"
	"ztfs/internal/paths"
)

// InFolder returns the path beside which a pack into the existing folder dir is staged.
func InFolder(dir string) string { return filepath.Join(dir, "model") }

// Around returns the files whose staging folders concern any of the given files. A shard has no
// folder of its own, and nor has a file that a pack into its directory writes, or a second hard link.
func Around(files ...string) (staged []string) {
	listed := map[string][]string{}
	for _, file := range files {
		resolved := paths.Real(file)
		if dir := replace.PatchingPlan(resolved); dir != "" {
			staged = append(staged, strings.TrimSuffix(dir, paths.StagingSuffix))
		}
		for _, name := range []string{file, resolved} {
			dir := filepath.Dir(name)
			if _, seen := listed[dir]; !seen {
				listed[dir] = FilesIn(dir)
			}
			for _, other := range listed[dir] {
				if concerns(other, name) {
					staged = append(staged, paths.Real(other))
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(staged)))
}

// concerns reports whether the changes that are staged for one file, or their pack, touch another in its directory.
func concerns(staged, file string) bool {
	f := folderOf(disk.Disk{}, staged)
	if staged == InFolder(filepath.Dir(file)) || f.Plan().Touches(paths.Real(file)) {
		return true
	}
	whole := formats.WholeName(file)
	unreadable := f.readManifest() != nil
	if formats.WholeName(staged) == whole && (unreadable || staged == whole || file == whole || staged == file) {
		return true // Otherwise they are two shards, which may each be written alone.
	}
	now := disk.FingerprintAt(file)
	isFile := func(recorded disk.Stamp) bool { return recorded.Fingerprint == now }
	return f.Manifest.OverSource && slices.ContainsFunc(f.Manifest.Files, isFile)
}

// checkForeignPack fails if another user's pack of staged is unfinished, and may have left files half written.
// Anyone can plant a folder in a shared directory, so it counts only if its owner can change a file.
func checkForeignPack(staged string, files []string) error {
	f := folderOf(disk.Disk{}, staged)
	plan, err := os.Lstat(f.Plan().Path())
	if err != nil || paths.Owner(plan) == os.Geteuid() {
		return nil
	}
	owner := paths.Owner(plan)
	for _, file := range files {
		info, err := os.Stat(file)
		if err == nil && (owner == 0 || owner == paths.Owner(info) || info.Mode()&0o022 != 0) {
			return fmt.Errorf("%s may be half written, since another user's pack in %s has not ended; "+
				"any ztfs command on the model by that user (%d) finishes it", file, f.Path, owner)
		}
	}
	return nil
}

// FinishPacksOf finishes, or waits for, the packs that are replacing any of files. It reports whether there was one.
func (r Recovery) FinishPacksOf(ctx context.Context, files []string) (finished bool, err error) {
	for _, staged := range append(Around(files...), files[0]) {
		if err := checkForeignPack(staged, files); err != nil {
			return false, err
		}
		if Replacing(staged) {
			if _, err := r.Recover(ctx, staged); err != nil {
				return false, err
			}
			finished = true
		}
	}
	return finished, nil
}
