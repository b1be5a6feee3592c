package formats

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const maxByteParts = 1000

// A single digit after a dot is left out: wget names a second download so.
var bytePartName = regexp.MustCompile(`^(.+?)(?:([._-](?:part|split)[._-]?)(\d{1,5}|[a-z]{1,2})|(\.)(\d{2,5}|[a-z]{2}))(-?of-?(\d{1,5}))?$`)

// bytePart is the name of a piece of a file that was cut, as by split(1), to fit a limit on size:
// m.gguf.part1of2, m.gguf-split-a, m.gguf.001.
type bytePart struct {
	whole, separator, counter, suffix string
	count                             int // 0 if the name does not tell
}

func parseBytePart(name string) (bytePart, bool) {
	match := bytePartName.FindStringSubmatch(name)
	if match == nil || ownerOfExtension(name) != nil || ownerOfExtension(match[1]) == nil {
		return bytePart{}, false
	}
	count, _ := strconv.Atoi(match[7])
	return bytePart{whole: match[1], separator: match[2] + match[4], counter: match[3] + match[5], suffix: match[6], count: count}, true
}

func (p bytePart) lettered() bool { return p.counter[0] >= 'a' }

// limit returns how many pieces the counter can tell apart.
func (p bytePart) limit() int {
	switch {
	case !p.lettered():
		return maxByteParts
	case len(p.counter) == 1:
		return 26
	}
	return 26 * 26
}

// nth returns the name of the part with the given counter, where 0 is "a".
func (p bytePart) nth(n int) string {
	counter := fmt.Sprintf("%0*d", len(p.counter), n)
	if p.lettered() {
		counter = string([]rune{'a' + rune(n/26), 'a' + rune(n%26)})[2-len(p.counter):]
	}
	return p.whole + p.separator + counter + p.suffix
}

// isFirst may also hold for the second part, if they count from 0.
func (p bytePart) isFirst() bool {
	return strings.Trim(p.counter, "a") == "" || strings.TrimLeft(p.counter, "0") == "" || strings.TrimLeft(p.counter, "0") == "1"
}

// byteParts returns the names of all pieces of the file that name is one of, or nil if it is whole.
func (f *finder) byteParts(name string) (parts []string, err error) {
	p, ok := parseBytePart(name)
	if !ok {
		return nil, nil
	}
	for n := 0; n < p.limit() && (p.count == 0 || len(parts) < p.count); n++ {
		_, err := f.store.Stat(f.ctx, p.nth(n))
		missing := errors.Is(err, fs.ErrNotExist)
		if missing && n == 0 && !p.lettered() {
			continue // They count from 1.
		}
		if missing && p.count == 0 {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.store.Address(name), formatkit.ShardError(path.Base(p.nth(n)), err))
		}
		parts = append(parts, p.nth(n))
	}
	if len(parts) < 2 || !slices.Contains(parts, name) {
		return nil, nil
	}
	// A second piece that starts a container of its own is a numbered copy.
	_ = f.peek(parts[1], func(format *model.Format, _ model.Input) {
		if format == ownerOfExtension(p.whole) {
			parts = nil
		}
	})
	return parts, nil
}

// join opens the pieces of a file as one.
func (f *folder) join(parts []string) (mmapio.Source, error) {
	pieces := make([]mmapio.Source, len(parts))
	for i, name := range parts {
		// Any bytes will do for a later piece, so a link to one could expose a private file.
		if err := f.confine(name); err != nil {
			return nil, err
		}
		piece, err := f.open(path.Base(name))
		if err != nil {
			return nil, err
		}
		pieces[i] = piece
	}
	return mmapio.Join(pieces...), nil
}
