package main

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/term"

	"ztfs/cmd/internal/table"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// screen is standard output, for tables. Only a terminal gets colour, and cells that are cut to fit.
func screen() table.Screen {
	s := table.Screen{Out: os.Stdout}
	if isTerminal(os.Stdout) {
		s.Width, _, _ = term.GetSize(int(os.Stdout.Fd()))
		s.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return s
}

// formatCount writes a number of parameters as model cards do: 135M, 8.03B.
func formatCount(count int64) string {
	if count < 1000 {
		return strconv.FormatInt(count, 10)
	}
	short, unit := float64(count)/1000, 0
	for ; short >= 999.5 && unit < 3; short /= 1000 {
		unit++
	}
	return fmt.Sprintf("%.3g%c", short, "KMBT"[unit])
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// warnIfQuantized is for commands that would pass off codes and scales as weights.
func warnIfQuantized(notices *model.Notices, scheme string) {
	if scheme != "" {
		notices.Addf("the model is quantized (%s), and its codes and scales are taken as they are stored; "+
			"--dequant gives the weights", printable.Name(scheme))
	}
}
