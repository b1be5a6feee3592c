package step

import (
	"fmt"
	"maps"
	"slices"
)

// Checked returns a program's flags as the command line would give them: checked, and with those that they imply.
func (flags Flags) Checked() (Flags, error) {
	all := Flags{}
	maps.Copy(all, flags)
	for name, arguments := range flags {
		s := ByFlag(name)
		switch {
		case s == nil:
			return nil, fmt.Errorf("ztfs has no step %q", name)
		case (s.Argument == "") != (len(arguments) == 0), len(arguments) > 1 && !s.Repeatable:
			return nil, fmt.Errorf("the step %q does not take %d arguments", name, len(arguments))
		}
		if err := s.Check(arguments...); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for other, implied := range s.Implies {
			all[other] = slices.Concat(all[other], implied)
		}
	}
	return all, nil
}
