package daemon

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"ztfs/internal/fs/pack"
	"ztfs/internal/fs/staging"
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
}

// Record keeps the outcome of a pack of the changes to file. Failing to is no reason to fail the pack.
func Record(file, mountPoint string, report *pack.Report, failure error) {
	outcome := Outcome{Time: time.Now(), File: staging.RealPath(file), MountPoint: mountPoint, OK: failure == nil}
	if failure != nil {
		outcome.Message = failure.Error()
	} else {
		outcome.Message, outcome.Warnings = report.String(), report.Warnings
	}
	if history, err := openStateLog(historyFile); err == nil {
		_ = json.NewEncoder(history).Encode(outcome)
		history.Close()
	}
}

// History returns this user's recent outcomes, the latest last.
func History() (outcomes []Outcome) {
	for _, dir := range stateDirs(os.Geteuid()) {
		for _, name := range []string{historyFile + ".old", historyFile} {
			text, _ := os.ReadFile(filepath.Join(dir, name))
			for line := range bytes.Lines(text) {
				var outcome Outcome
				if json.Unmarshal(line, &outcome) == nil {
					outcomes = append(outcomes, outcome)
				}
			}
		}
	}
	return outcomes
}
