package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

const negativeOperands = "negative operands"

var negativeNumber = regexp.MustCompile(`^-(\d|Infinity)`)

// takeNegativeOperands marks a command whose operands may start with a negative number.
func takeNegativeOperands(command *cobra.Command) {
	command.Annotations = map[string]string{negativeOperands: "yes"}
}

// protectNegativeOperands keeps the -1 of `meta set SOURCE KEY -1` from being taken for a flag, by moving all operands behind "--".
func protectNegativeOperands(root *cobra.Command, args []string) []string {
	command, rest, err := root.Find(args)
	if err != nil || command.Annotations[negativeOperands] == "" || !slices.ContainsFunc(rest, negativeNumber.MatchString) {
		return args
	}
	flags, operands := strings.Fields(command.CommandPath())[1:], []string{"--"}
	for ; len(rest) > 0; rest = rest[1:] {
		arg := rest[0]
		flag := command.Flags().Lookup(strings.TrimPrefix(arg, "--"))
		switch {
		case arg == "--":
			return slices.Concat(flags, operands, rest[1:])
		case arg == "-" || !strings.HasPrefix(arg, "-") || negativeNumber.MatchString(arg):
			operands = append(operands, arg)
		case flag == nil || flag.NoOptDefVal != "":
			flags = append(flags, arg)
		case len(rest) == 1:
			return append(flags, arg) // Its missing value is the error to report.
		default:
			flags, rest = append(flags, arg, rest[1]), rest[1:]
		}
	}
	return append(flags, operands...)
}
