package daemon

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"ztfs/fs"
	"ztfs/internal/paths"
)

const historyFile = "packs.jsonl"

// Outcome is how a pack ended. A plain umount does not wait for that, so it is kept for `ztfs status`.
type Outcome struct {
	Time       time.Time `json:"time"`
	File       string    `json:"file"`
	MountPoint string    `json:"mountpoint,omitempty"`
	OK         bool      `json:"ok"`
	// Message is the report, or the error.
	Message  string   `json:"message"`
	Warnings []string `json:"warnings,omitempty"`
	// Mounted marks no pack but a mount that may lead to one, so that its changes can be found after a crash.
	Mounted bool `json:"mounted,omitempty"`
}

// Recorder returns a function that keeps the outcome of a pack. mountPoint is empty if there was no mount.
func Recorder(mountPoint string) func(file string, report *fs.Report, failure error) {
	return func(file string, report *fs.Report, failure error) {
		outcome := Outcome{File: file, MountPoint: mountPoint, OK: failure == nil}
		if failure != nil {
			outcome.Message = failure.Error()
		} else {
			outcome.Message, outcome.Warnings = report.String(), report.Warnings
		}
		appendHistory(outcome)
	}
}

// appendHistory may fail, which is no reason to fail a mount or a pack.
func appendHistory(outcome Outcome) {
	outcome.Time, outcome.File = time.Now(), paths.Real(outcome.File)
	if history, err := openStateLog(historyFile); err == nil {
		_ = json.NewEncoder(history).Encode(outcome)
		history.Close()
	}
}

// history returns this user's recent outcomes, the latest last.
func history() (outcomes []Outcome) {
	dir, private := stateDir(os.Geteuid())
	if !private {
		return nil
	}
	for _, name := range []string{historyFile + ".old", historyFile} {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		for line := range bytes.Lines(text) {
			var outcome Outcome
			if json.Unmarshal(line, &outcome) == nil {
				outcomes = append(outcomes, outcome)
			}
		}
	}
	return outcomes
}
