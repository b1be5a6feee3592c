package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
)

// modelStatus is one mount, or one file that is not mounted.
type modelStatus struct {
	// State is "mounted", "stale" (the daemon has died) or "unmounted".
	State      string `json:"state"`
	MountPoint string `json:"mountpoint,omitempty"`
	daemon.Info
	Pending  *fs.Pending     `json:"pending"`
	LastPack *daemon.Outcome `json:"last_pack"`
	// Error says why the pending changes are not known.
	Error string `json:"error,omitempty"`
}

func statusCommand() *cobra.Command {
	var asJSON bool
	command := newCommand("status [DIR|FILE]", "Show mounts, pending changes, and how the last pack ended", "",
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
				fmt.Fprint(results(), status)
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
		status := modelStatus{State: "mounted", MountPoint: mount.Dir}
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
	if i := slices.IndexFunc(all, func(s modelStatus) bool { return s.MountPoint == path }); i >= 0 || err != nil {
		return all[max(i, 0) : i+1], err
	}
	file := fs.StagedFileOf(name)
	if info, err := os.Stat(file); err != nil || info.IsDir() {
		file = cmp.Or(lastMountedOn(path), file)
	}
	matching := slices.DeleteFunc(all, func(s modelStatus) bool {
		return !paths.Same(s.File, file) && s.Source != file && (s.Source == "" || !paths.Same(fs.FileOf(s.Source), file))
	})
	if len(matching) == 0 {
		matching = append(matching, modelStatus{State: "unmounted", Info: daemon.Info{File: file}})
	}
	return matching, nil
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
	var err error
	if s.Pending, err = fs.Recover(context.Background(), s.File, messages); err != nil {
		s.Error = err.Error()
	}
	file := paths.Real(s.File)
	for _, outcome := range daemon.History() {
		if outcome.File == file && !outcome.Mounted {
			s.LastPack = &outcome
		}
	}
}

func (s modelStatus) String() string {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n    ") + "\n")
	}
	switch {
	case s.State == "unmounted":
		line("%s: not mounted", s.File)
	case s.State == "stale":
		line("%s on %s: the daemon has died; clear the mount with `ztfs umount`", s.File, s.MountPoint)
	case s.PID == 0:
		line("%s on %s", s.File, s.MountPoint)
	default:
		line("%s on %s (%s, process %d, log %s)", s.File, s.MountPoint, s.Access, s.PID, cmp.Or(s.Log, "on its terminal"))
	}
	if s.Fetched > 0 {
		line("  fetched %s", printable.Size(s.Fetched))
	}
	switch p := s.Pending; {
	case s.Error != "":
		line("  %s", s.Error)
	case p == nil || p.Empty() && p.Damage == "":
		line("  no pending changes")
	default:
		if p.MountPoint != s.MountPoint || !p.Active {
			line("  %v", fs.PendingError(s.File, p))
		}
		for _, name := range p.Changed {
			line("  changed: %s", printable.Name(name))
		}
		for _, name := range p.Removed {
			line("  removed: %s", printable.Name(name))
		}
		if p.Damage != "" {
			line("  %s", p.Damage)
		}
	}
	if last := s.LastPack; last != nil {
		verdict := map[bool]string{true: "succeeded", false: "failed"}[last.OK]
		line("  the last pack %s at %s:\n%s", verdict, last.Time.Format(time.DateTime), last.Message)
		for _, warning := range last.Warnings {
			line("    warning: %s", warning)
		}
	}
	return text.String()
}
