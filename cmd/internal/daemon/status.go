package daemon

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"ztfs/fs"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// Status is one mount, or one file that is not mounted.
type Status struct {
	// State is "mounted", "stale" (the daemon has died) or "unmounted".
	State      string `json:"state"`
	MountPoint string `json:"mountpoint,omitempty"`
	Info
	Pending  *fs.Pending `json:"pending"`
	LastPack *Outcome    `json:"last_pack"`
	NextPack *Preview    `json:"next_pack,omitempty"`
	// Error says why the pending changes are not known.
	Error string `json:"error,omitempty"`

	mount fs.MountEntry
}

// Statuses reports on the mount point or model called name, or on everything if that is empty.
func Statuses(name string, log *log.Logger) ([]Status, error) {
	statuses, err := mountStatuses()
	if err != nil {
		return nil, err
	}
	if name != "" {
		if statuses, err = selectStatuses(statuses, name); err != nil {
			return nil, err
		}
	} else {
		statuses = append(statuses, leftBehind(statuses)...)
	}
	for i := range statuses {
		statuses[i].inspect(log)
	}
	outcomes := history() // Only now, since inspecting waits for the packs that are running.
	for i := range statuses {
		statuses[i].LastPack = lastPack(outcomes, statuses[i].File)
	}
	atRest := func(s Status) bool { return s.State == "unmounted" && s.Pending == nil }
	if name == "" {
		return slices.DeleteFunc(statuses, atRest), nil
	}
	if _, err := os.Stat(statuses[0].File); err != nil && atRest(statuses[0]) && statuses[0].LastPack == nil {
		return nil, fmt.Errorf("%s is neither a mount nor a file, and has no pending changes", name)
	}
	return statuses, nil
}

func mountStatuses() ([]Status, error) {
	mounts, err := fs.Mounts()
	statuses := []Status{}
	for _, mount := range mounts {
		status := Status{State: "mounted", MountPoint: mount.Dir, mount: mount}
		status.File = fs.FileOf(mount.Source)
		if client := Dial(&mount); client != nil {
			status.Info = client.Info
			client.Close()
		} else if mount.Stale() {
			status.State = "stale"
		}
		statuses = append(statuses, status)
	}
	return statuses, err
}

func selectStatuses(all []Status, name string) ([]Status, error) {
	path, err := fs.MountPoint(name)
	if err != nil {
		return nil, err
	}
	for _, status := range slices.Backward(all) { // The latest mount on a folder hides the others.
		if status.MountPoint == path {
			return []Status{status}, nil
		}
	}
	var statuses []Status
	for _, file := range fs.StagedFilesOf(name) {
		if info, err := os.Stat(file); err != nil || info.IsDir() {
			file = cmp.Or(lastMountedOn(path), file)
		}
		for _, status := range statusesOf(all, file) {
			same := func(s Status) bool { return s.File == status.File && s.MountPoint == status.MountPoint }
			if !slices.ContainsFunc(statuses, same) {
				statuses = append(statuses, status)
			}
		}
	}
	return statuses, nil
}

func statusesOf(all []Status, file string) []Status {
	matching := slices.DeleteFunc(slices.Clone(all), func(s Status) bool {
		isSource := s.Source == file || s.Source != "" && paths.Same(fs.FileOf(s.Source), file)
		return !isSource && !paths.Same(s.File, file)
	})
	if len(matching) == 0 {
		matching = append(matching, Status{State: "unmounted", Info: Info{File: file}})
	}
	return matching
}

// lastMountedOn lets `umount DIR; ztfs status DIR` tell how that pack ended.
func lastMountedOn(dir string) string {
	for _, outcome := range slices.Backward(history()) {
		if outcome.MountPoint == dir {
			return outcome.File
		}
	}
	return ""
}

// CheckNotMountPoint refuses a name that was given for a model with changes, but is a place where they were made:
// a path within a mount, or an empty folder on which that model was last mounted.
func CheckNotMountPoint(name string) error {
	path, err := fs.MountPoint(name)
	if err != nil {
		return err
	}
	mounts, _ := fs.Mounts() // Without FUSE there may be no such table.
	for _, mount := range mounts {
		if path != mount.Dir && paths.Within(mount.Dir, path) {
			return fmt.Errorf("%s lies in a mount; `ztfs umount %s` packs its changes, or drops them with --discard",
				name, printable.Argument(mount.Dir))
		}
	}
	entries, err := os.ReadDir(path)
	if err != nil || len(entries) > 0 || fs.HasStagingFolder(path) {
		return nil
	}
	if file := lastMountedOn(path); file != "" && fs.HasStagingFolder(file) {
		return fmt.Errorf("%s is no longer mounted, and changes are kept with the model; name that instead: %s",
			name, printable.Argument(file))
	}
	return nil
}

// leftBehind returns the files that were mounted once, are not among the known ones, and still have a staging folder.
func leftBehind(known []Status) (statuses []Status) {
	seen := map[string]bool{}
	for _, status := range known {
		seen[paths.Real(status.File)] = true
	}
	for _, outcome := range history() {
		if !seen[outcome.File] && fs.HasStagingFolder(outcome.File) {
			statuses = append(statuses, Status{State: "unmounted", Info: Info{File: outcome.File}})
		}
		seen[outcome.File] = true
	}
	return statuses
}

func (s *Status) inspect(log *log.Logger) {
	if client := Dial(&s.mount); client != nil {
		s.NextPack = client.Preview()
		client.Close()
	}
	var err error
	if s.Pending, err = fs.Recover(context.Background(), s.File, log); err != nil {
		s.Error = err.Error()
	}
}

func lastPack(history []Outcome, file string) *Outcome {
	file = paths.Real(file)
	for _, outcome := range slices.Backward(history) {
		if outcome.File == file && !outcome.Mounted {
			return &outcome
		}
	}
	return nil
}
