package merge

import (
	"regexp"
	"slices"
	"strings"
)

// alphaRule gives the alpha of the modules that match.
type alphaRule struct {
	modules    *regexp.Regexp
	alpha      float64
	stabilized bool
}

// alphaRules is an ordered list of rules, of which the first to match wins. EVA writes a rule for
// each module, so the rules that only spell out a name are indexed by it.
type alphaRules struct {
	all     []alphaRule
	byName  map[string][]int
	general []int
}

// plainPattern matches a pattern that spells out the end of a name. Its dots may be escaped.
var plainPattern = regexp.MustCompile(`^(?:\^|\.\*\\?\.)?([\w-]+(?:\\?\.[\w-]+)*)\$?$`)

// add appends a rule for the modules whose names start with prefix and end with a match of pattern.
func (r *alphaRules) add(prefix, pattern string, rule alphaRule) (err error) {
	rule.modules, err = regexp.Compile(`^` + regexp.QuoteMeta(prefix) + `(?:.*\.)?(?:` + pattern + `)$`)
	if err != nil {
		return err
	}
	if plain := plainPattern.FindStringSubmatch(pattern); plain != nil {
		if r.byName == nil {
			r.byName = map[string][]int{}
		}
		name := flatten(strings.ReplaceAll(plain[1], `\`, ""))
		r.byName[name] = append(r.byName[name], len(r.all))
	} else {
		r.general = append(r.general, len(r.all))
	}
	r.all = append(r.all, rule)
	return nil
}

// find returns the first rule that matches the module called path.
func (r *alphaRules) find(path string) (alphaRule, bool) {
	candidates := slices.Clone(r.general)
	for suffix, more := flatten(path), true; more; _, suffix, more = strings.Cut(suffix, "_") {
		candidates = append(candidates, r.byName[suffix]...)
	}
	slices.Sort(candidates)
	for _, i := range candidates {
		if r.all[i].modules.MatchString(path) {
			return r.all[i], true
		}
	}
	return alphaRule{}, false
}
