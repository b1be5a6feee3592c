package main

import (
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"ztfs/formats/step"
	"ztfs/mmapio"
)

// withoutSecrets returns an argument as it may be shown. A typed address may hold spaces, which would end one in a text.
func withoutSecrets(argument string) string {
	escaped := strings.ReplaceAll(argument, " ", "%20")
	if redacted := mmapio.Redact(escaped); redacted != escaped {
		return redacted
	}
	return argument
}

// allSigned reports whether the steps only name signed addresses, which --resume needs again since none is stored.
func allSigned(steps step.Flags) bool {
	for _, arguments := range steps {
		if len(arguments) == 0 || slices.ContainsFunc(arguments, func(a string) bool { return mmapio.Redact(a) == a }) {
			return false
		}
	}
	return true
}

// secretArguments has pairs of an argument as a message may quote it, and as it may be shown.
var secretArguments []string

// hideSecretArguments takes passwords and signed queries out of the process list, which any
// user can read. That shows the memory in which os.Args lies, so os.Args gets copies.
func hideSecretArguments() {
	for i, argument := range os.Args {
		if shown := withoutSecrets(argument); shown != argument {
			os.Args[i] = strings.Clone(argument)
			secretArguments = append(secretArguments, os.Args[i], shown, strconv.Quote(argument), strconv.Quote(shown))
			listed := unsafe.Slice(unsafe.StringData(argument), len(argument))
			clear(listed[copy(listed, shown):])
		}
	}
}

// redacting guards messages that quote what the user typed. It takes whole lines.
type redacting struct{ io.Writer }

func (w redacting) Write(line []byte) (int, error) {
	text := strings.NewReplacer(secretArguments...).Replace(string(line))
	_, err := io.WriteString(w.Writer, mmapio.Redact(text))
	return len(line), err
}
