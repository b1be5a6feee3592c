package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
	"ztfs/internal/printable"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	command := newCommand("status [DIR|FILE]", "Show mounts, pending changes, and how the last pack ended",
		`For a mount, also show what its pack would warn of, or fail on. Without DIR or
FILE, only the first few changed files of each model are named.`,
		func(args []string) error {
			statuses, err := daemon.Statuses(strings.Join(args, ""), messages)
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
				fmt.Fprint(results(), statusText(status, len(args) > 0))
			}
			return nil
		})
	addJSONFlag(command, &asJSON)
	return command
}

// briefList is how many lines of a list are shown when every model is.
const briefList = 5

// statusText describes the model for people. Only with all set does it name every file.
func statusText(s daemon.Status, all bool) string {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n    ") + "\n")
	}
	brief := func(message string) string {
		if lines := strings.Split(message, "\n"); !all && len(lines) > briefList+1 {
			return fmt.Sprintf("%s\nand %d more lines", strings.Join(lines[:briefList], "\n"), len(lines)-briefList)
		}
		return message
	}
	list := func(label string, names []string) {
		shown := names
		if !all {
			shown = names[:min(len(names), briefList)]
		}
		for _, name := range shown {
			line("  %s: %s", label, printable.Name(name))
		}
		if more := len(names) - len(shown); more > 0 {
			line("  %s: %d more, which `ztfs status %s` lists", label, more, printable.Argument(cmp.Or(s.MountPoint, s.File)))
		}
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
		list("changed", p.Changed)
		list("removed", p.Removed)
		list("incomplete", p.Incomplete)
		if p.Damage != "" {
			line("  %s", p.Damage)
		}
	}
	if next := s.NextPack; next != nil {
		if len(next.Warnings) > 0 {
			line("  the pack would warn: %s", brief(strings.Join(next.Warnings, "\n")))
		}
		if next.Error != "" {
			line("  the pack would fail: %s", brief(next.Error))
		}
	}
	if last := s.LastPack; last != nil {
		verdict := map[bool]string{true: "succeeded", false: "failed"}[last.OK]
		line("  the last pack %s at %s:\n%s", verdict, last.Time.Format(time.DateTime), brief(last.Message))
		for _, warning := range last.Warnings {
			line("    warning: %s", warning)
		}
	}
	return text.String()
}
