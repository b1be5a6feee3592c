package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"ztfs/fs"
	"ztfs/internal/printable"
)

// messages takes all that is not a result.
var messages = log.New(redacting{printable.Writer(os.Stderr)}, "ztfs: ", 0)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// captured takes the results instead while they are those of one model of a library.
var captured io.Writer

// results is standard output. What goes to another program is left exact.
func results() io.Writer {
	if captured != nil {
		return captured
	}
	if isTerminal(os.Stdout) {
		return printable.Writer(os.Stdout)
	}
	return os.Stdout
}

func printJSON(value any) error {
	encoder := json.NewEncoder(results())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func printWarnings(warnings []string) {
	for _, warning := range warnings {
		messages.Print("warning: ", warning)
	}
}

// printReport passes on the outcome of a pack. The report is nil if there was none.
func printReport(w io.Writer, report *fs.Report, err error) error {
	if err != nil || report == nil {
		return err
	}
	printWarnings(report.Warnings)
	_, err = fmt.Fprintln(w, report)
	return err
}

// progress is a bar that appears on a terminal once the work proves long.
type progress struct {
	label string
	start time.Time
	bar   *progressbar.ProgressBar
	// before is what was done when the bar appeared. The bar leaves it out, or it would swell the rate.
	before int64
}

func (p *progress) update(done, total int64) {
	if p.start.IsZero() {
		p.start = time.Now()
	}
	if p.bar == nil {
		if time.Since(p.start) < time.Second/2 || done >= total || !isTerminal(os.Stderr) {
			return
		}
		p.before = done
		p.bar = progressbar.NewOptions64(total-done,
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(p.label),
			progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true),
			progressbar.OptionShowCount(), // Without it, the bar is drawn only at each whole percent.
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		p.bar.StartWithoutRender()
	}
	_ = p.bar.Set64(done - p.before)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
