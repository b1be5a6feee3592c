package step

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
)

var renameStep = &Step{
	Flag: "rename", Argument: "s/REGEXP/TEXT/", Repeatable: true,
	Help: `rename tensors, with \1 and g as in sed -E`,
	parse: func(commands []string) (function, error) {
		substitutions := make([]*substitution, len(commands))
		for i, command := range commands {
			var err error
			if substitutions[i], err = parseSubstitution(command); err != nil {
				return nil, fmt.Errorf(`%q: %w; write it as in 's/^model\.//'`, command, err)
			}
		}
		return func(c *model.Model, env Env) (*model.Model, error) {
			return rename(c, substitutions, env.Notices)
		}, nil
	},
}

func rename(c *model.Model, substitutions []*substitution, notices *model.Notices) (*model.Model, error) {
	used := make([]bool, len(substitutions))
	renamed := c.WithTensors(make([]*model.Tensor, len(c.Tensors)))
	renamed.Renamed = map[string]string{}
	newName := func(old string) string {
		name := old
		for i, s := range substitutions {
			before := name
			name = s.apply(name)
			used[i] = used[i] || name != before
		}
		if first := cmp.Or(c.Renamed[old], old); first != name {
			renamed.Renamed[name] = first
		}
		return name
	}
	oldNames := make(map[string]string, len(c.Tensors))
	for i, t := range c.Tensors {
		name := newName(t.Name)
		if other, taken := oldNames[name]; taken {
			return nil, fmt.Errorf("%q and %q would both be called %q; change the pattern, or drop one with --exclude", other, t.Name, name)
		} else if name == "" && t.Name != "" {
			return nil, fmt.Errorf("%q would be left without a name; change the pattern", t.Name)
		}
		oldNames[name], renamed.Tensors[i] = t.Name, t
		if name != t.Name {
			renamed.Tensors[i] = t.WithName(name)
		}
	}
	renamed.Metadata = gguf.RenameShapes(c.Metadata, newName)
	renamed.Dropped = nil
	for _, name := range c.Dropped {
		renamed.Dropped = append(renamed.Dropped, newName(name))
	}
	// It is no error, since diff renames both models and only one may need it.
	for i, s := range substitutions {
		if !used[i] {
			notices.Addf("--rename %s changes no name", s.command)
		}
	}
	return renamed, nil
}

// substitution is sed's s command.
type substitution struct {
	command  string
	pattern  *regexp.Regexp
	template string // for [regexp.Regexp.Expand]
	global   bool
}

func parseSubstitution(command string) (*substitution, error) {
	fields, ok := splitCommand(command)
	if !ok {
		return nil, errors.New("it is not s/REGEXP/TEXT/")
	}
	expression, text, flags := fields[0], fields[1], fields[2]
	if strings.Trim(flags, "giI") != "" {
		return nil, errors.New("only g and i may follow the last delimiter")
	}
	if strings.ContainsAny(flags, "iI") {
		expression = "(?i)" + expression
	}
	pattern, err := regexp.Compile(expression)
	if err != nil {
		return nil, err
	}
	pattern.Longest() // POSIX's choice among alternatives.
	template, err := parseReplacement(text, pattern.NumSubexp())
	return &substitution{command, pattern, template, strings.Contains(flags, "g")}, err
}

// splitCommand cuts s/A/B/C at its delimiter, which may be any punctuation, and stands for itself after a backslash.
func splitCommand(command string) (fields []string, ok bool) {
	if len(command) < 2 || command[0] != 's' || command[1] == '\\' || command[1] > unicode.MaxASCII ||
		!unicode.In(rune(command[1]), unicode.Punct, unicode.Symbol) {
		return nil, false
	}
	start := 2
	for i := start; i < len(command); i++ {
		switch command[i] {
		case '\\':
			i++
		case command[1]:
			fields, start = append(fields, command[start:i]), i+1
		}
	}
	return append(fields, command[start:]), len(fields) == 2
}

var replacementToken = regexp.MustCompile(`(?s)\\.|[&$]`)

// parseReplacement turns sed's \1 and & into Go's ${1} and ${0}.
func parseReplacement(text string, groups int) (template string, err error) {
	template = replacementToken.ReplaceAllStringFunc(text, func(token string) string {
		escaped := []rune(token)[len([]rune(token))-1]
		switch {
		case token == "&":
			return "${0}"
		case escaped == '$':
			return "$$"
		case unicode.IsLetter(escaped):
			err = fmt.Errorf("ztfs does not know %s", token)
		case '0' <= escaped && escaped <= '9':
			if int(escaped-'0') > groups {
				err = fmt.Errorf("the pattern has no group %s", token)
			}
			return "${" + token[1:] + "}"
		}
		return token[1:]
	})
	return template, err
}

func (s *substitution) apply(name string) string {
	if s.global {
		return s.pattern.ReplaceAllString(name, s.template)
	}
	match := s.pattern.FindStringSubmatchIndex(name)
	if match == nil {
		return name
	}
	return string(s.pattern.ExpandString([]byte(name[:match[0]]), s.template, name, match)) + name[match[1]:]
}
