package model

import (
	"fmt"
	"strings"

	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// Omission is a part of a source that ztfs does not show: a file, an archive member, trailing bytes.
type Omission struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Reason completes "NAME is left out: ", and gives the remedy if there is one.
	Reason string `json:"reason"`
	// File is the name, within the model's folder, of the container that holds the part. It is empty for
	// a separate file of the folder. A format may leave it empty for a part of the file that it was given.
	File string `json:"file,omitempty"`
	// Data is nil unless the part is a run of bytes that can be compared.
	Data mmapio.Source `json:"-"`
	// Whole is all of File. It is compared where there is no Data.
	Whole mmapio.Source `json:"-"`
	// Copy marks a part that only repeats what is shown: the model in another format, a tensor in a second shard.
	Copy bool `json:"-"`
}

// DescribeOmissions returns one notice for each reason. A long list is cut, with the total size of the rest.
func DescribeOmissions(all []Omission) (notices []string) {
	const mostNames, mostReasons = 24, 24
	var reasons []string
	byReason := map[string][]Omission{}
	for _, o := range all {
		reason := o.Reason
		if byReason[reason] == nil && len(reasons) >= mostReasons {
			reason = "for other reasons, which `ztfs ls --json` gives"
		}
		if byReason[reason] == nil {
			reasons = append(reasons, reason)
		}
		byReason[reason] = append(byReason[reason], o)
	}
	for _, reason := range reasons {
		group := byReason[reason]
		var names []string
		var restSize int64
		for i, o := range group {
			if i < mostNames {
				names = append(names, fmt.Sprintf("%s (%s)", printable.Name(o.Name), printable.Size(o.Size)))
			} else {
				restSize += o.Size
			}
		}
		if rest := len(group) - len(names); rest > 0 {
			names = append(names, fmt.Sprintf("and %d more (%s)", rest, printable.Size(restSize)))
		}
		notices = append(notices, fmt.Sprintf("left out %s: %s", strings.Join(names, ", "), reason))
	}
	return notices
}
