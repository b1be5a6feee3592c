package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
	"ztfs/internal/paths"
)

// modelStatus is one mount, or one file that is not mounted.
type modelStatus struct {
	// State is "mounted", "stale" (the daemon has died) or "unmounted".
	State      string `json:"state"`
	MountPoint string `json:"mountpoint,omitempty"`
	daemon.Info
	Pending  *fs.Pending     `json:"pending"`
	LastPack *daemon.Outcome `json:"last_pack"`
	NextPack *daemon.Preview `json:"next_pack,omitempty"`
	// Error says why the pending changes are not known.
	Error string `json:"error,omitempty"`

	mount fs.MountEntry
}

func statusCommand() *cobra.Command {
	var asJSON bool
	command := newCommand("status [DIR|FILE]", "Show mounts, pending changes, and how the last pack ended",
		`For a mount, also show what its pack would warn of, or fail on. Without DIR or
FILE, only the first few changed files of each model are named.`,
		func(args []string) error {
			statuses, err := gatherStatus(strings.Join(args, ""))
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(map[string]any{"models": statuses})
			}
			if len(statuses) == 0 {
				messages.Print("nothing is mounted")
			}
			for _, status := range statuses {
				fmt.Fprint(results(), status.text(len(args) > 0))
			}
			return nil
		})
	addJSONFlag(command, &asJSON)
	return command
}

// gatherStatus reports on the mount point or model called name, or on everything if that is empty.
func gatherStatus(name string) ([]modelStatus, error) {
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
		statuses[i].inspect()
	}
	history := daemon.History() // Only now, since inspecting waits for the packs that are running.
	for i := range statuses {
		statuses[i].LastPack = lastPack(history, statuses[i].File)
	}
	if name != "" && statuses[0].State == "unmounted" && statuses[0].Pending == nil && statuses[0].LastPack == nil {
		if _, err := os.Stat(statuses[0].File); err != nil {
			return nil, fmt.Errorf("%s is neither a mount nor a file, and has no pending changes", name)
		}
	}
	return slices.DeleteFunc(statuses, func(s modelStatus) bool { return name == "" && s.State == "unmounted" && s.Pending == nil }), nil
}

func mountStatuses() ([]modelStatus, error) {
	mounts, err := fs.Mounts()
	statuses := []modelStatus{}
	for _, mount := range mounts {
		status := modelStatus{State: "mounted", MountPoint: mount.Dir, mount: mount}
		if client := daemon.Dial(&mount); client != nil {
			status.Info = client.Info
			client.Close()
		} else if status.File = fs.FileOf(mount.Source); mount.Stale() {
			status.State = "stale"
		}
		statuses = append(statuses, status)
	}
	return statuses, err
}

func selectStatuses(all []modelStatus, name string) ([]modelStatus, error) {
	path, err := fs.MountPoint(name)
	if err != nil {
		return nil, err
	}
	for _, status := range slices.Backward(all) { // The latest mount on a folder hides the others.
		if status.MountPoint == path {
			return []modelStatus{status}, nil
		}
	}
	var statuses []modelStatus
	for _, file := range fs.StagedFilesOf(name) {
		if info, err := os.Stat(file); err != nil || info.IsDir() {
			file = cmp.Or(lastMountedOn(path), file)
		}
		for _, status := range statusesOf(all, file) {
			if !slices.ContainsFunc(statuses, func(s modelStatus) bool { return s.File == status.File && s.MountPoint == status.MountPoint }) {
				statuses = append(statuses, status)
			}
		}
	}
	return statuses, nil
}

func statusesOf(all []modelStatus, file string) []modelStatus {
	matching := slices.DeleteFunc(slices.Clone(all), func(s modelStatus) bool {
		return !paths.Same(s.File, file) && s.Source != file && (s.Source == "" || !paths.Same(fs.FileOf(s.Source), file))
	})
	if len(matching) == 0 {
		matching = append(matching, modelStatus{State: "unmounted", Info: daemon.Info{File: file}})
	}
	return matching
}

// lastMountedOn lets `umount DIR; ztfs status DIR` tell how that pack ended.
func lastMountedOn(dir string) string {
	for _, outcome := range slices.Backward(daemon.History()) {
		if outcome.MountPoint == dir {
			return outcome.File
		}
	}
	return ""
}

// leftBehind returns the files that were mounted once, are not among the known ones, and still have a staging folder.
func leftBehind(known []modelStatus) (statuses []modelStatus) {
	seen := map[string]bool{}
	for _, status := range known {
		seen[paths.Real(status.File)] = true
	}
	for _, outcome := range daemon.History() {
		if !seen[outcome.File] && fs.HasStagingFolder(outcome.File) {
			statuses = append(statuses, modelStatus{State: "unmounted", Info: daemon.Info{File: outcome.File}})
		}
		seen[outcome.File] = true
	}
	return statuses
}

func (s *modelStatus) inspect() {
	if s.PID != 0 {
		if client := daemon.Dial(&s.mount); client != nil {
			s.NextPack = client.Preview()
			client.Close()
		}
	}
	var err error
	if s.Pending, err = fs.Recover(context.Background(), s.File, messages); err != nil {
		s.Error = err.Error()
	}
}

func lastPack(history []daemon.Outcome, file string) *daemon.Outcome {
	file = paths.Real(file)
	for _, outcome := range slices.Backward(history) {
		if outcome.File == file && !outcome.Mounted {
			return &outcome
		}
	}
	return nil
}
