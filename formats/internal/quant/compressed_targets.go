package quant

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// targets say which config group of compressed-tensors each module belongs to.
type targets struct {
	byName map[string]settings
	// byPattern is in the library's order of precedence.
	byPattern []patternTarget
	// byClass has the groups that may take any module: those with a class, or with a pattern that Go cannot compile.
	byClass, all []settings
}

type patternTarget struct {
	pattern *regexp.Regexp
	group   settings
}

var className = regexp.MustCompile(`^[A-Z]\w*$`)

func readTargets(s settings) targets {
	t := targets{byName: map[string]settings{}}
	for _, group := range s.groups() {
		if len(group.object("weights").Metadata) == 0 {
			continue
		}
		t.all = append(t.all, group)
		for _, target := range group.texts("targets") {
			t.byName[target] = group // A later group takes a target from an earlier one.
		}
	}
	for _, target := range slices.Sorted(maps.Keys(t.byName)) {
		group := t.byName[target]
		if text, isPattern := strings.CutPrefix(target, "re:"); isPattern {
			if pattern, err := regexp.Compile("^(?:" + text + ")"); err == nil {
				t.byPattern = append(t.byPattern, patternTarget{pattern, group})
				continue
			}
		} else if !className.MatchString(target) {
			continue
		}
		t.byClass = append(t.byClass, group)
	}
	return t
}

// candidates returns the groups that a module may belong to, the likeliest first.
// All groups come last, since a loader may know a module by another name than the checkpoint.
func (t targets) candidates(module string) [][]settings {
	if group, ok := t.byName[module]; ok {
		return [][]settings{{group}}
	}
	for _, target := range t.byPattern {
		if target.pattern.MatchString(module) {
			return [][]settings{{target.group}}
		}
	}
	return [][]settings{t.byClass, t.all}
}
