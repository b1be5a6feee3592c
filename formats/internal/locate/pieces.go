package locate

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
)

const maxPieces = 1000

// A single digit after a dot is left out: wget names a second download so.
var pieceName = regexp.MustCompile(
	`^(.+?)(?:([._-](?:part|split)[._-]?)(\d{1,5}|[a-z]{1,2})|(\.)(\d{2,5}|[a-z]{2}))(-?of-?(\d{1,5}))?$`)

// piece is the name of a piece of a file that was cut, as by split(1), to fit a limit on size:
// m.gguf.part1of2, m.gguf-split-a, m.gguf.001.
type piece struct {
	whole, separator, counter, suffix string
	count                             int // 0 if the name does not tell
}

func (t Table) parsePiece(name string) (piece, bool) {
	match := pieceName.FindStringSubmatch(name)
	if match == nil || t.ByExtension(name) != nil || t.ByExtension(match[1]) == nil {
		return piece{}, false
	}
	count, _ := strconv.Atoi(match[7])
	return piece{match[1], match[2] + match[4], match[3] + match[5], match[6], count}, true
}

func (p piece) lettered() bool { return p.counter[0] >= 'a' }

// limit returns how many pieces the counter can tell apart.
func (p piece) limit() int {
	switch {
	case !p.lettered():
		return maxPieces
	case len(p.counter) == 1:
		return 26
	}
	return 26 * 26
}

// nth returns the name of the part with the given counter, where 0 is "a".
func (p piece) nth(n int) string {
	counter := fmt.Sprintf("%0*d", len(p.counter), n)
	if p.lettered() {
		counter = string([]rune{'a' + rune(n/26), 'a' + rune(n%26)})[2-len(p.counter):]
	}
	return p.whole + p.separator + counter + p.suffix
}

// isFirst may also hold for the second part, if they count from 0.
func (p piece) isFirst() bool {
	return strings.Trim(p.counter, "a") == "" || slices.Contains([]string{"", "1"}, strings.TrimLeft(p.counter, "0"))
}

// Pieces returns the name of the file that name is a piece of, and all its pieces. They are nil for a whole file.
func (f *Finder) Pieces(name string) (whole string, parts []string, err error) {
	p, ok := f.formats.parsePiece(name)
	if !ok {
		return "", nil, nil
	}
	for n := 0; n < p.limit() && (p.count == 0 || len(parts) < p.count); n++ {
		_, err := f.Store.Stat(f.ctx, p.nth(n))
		missing := errors.Is(err, fs.ErrNotExist)
		if missing && n == 0 && !p.lettered() {
			continue // They count from 1.
		}
		if missing && p.count == 0 {
			break
		}
		if err != nil {
			return "", nil, fmt.Errorf("%s: %w", f.Store.Address(name), formatkit.ShardError(path.Base(p.nth(n)), err))
		}
		parts = append(parts, p.nth(n))
	}
	if len(parts) < 2 || !slices.Contains(parts, name) {
		return "", nil, nil
	}
	// A second piece that starts a container of its own is a numbered copy.
	if format, _ := f.peek(parts[1]); format == f.formats.ByExtension(p.whole) {
		return "", nil, nil
	}
	return p.whole, parts, nil
}
