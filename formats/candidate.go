package formats

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/internal/mtx"
	"ztfs/formats/model"
)

// candidate is a file that may be the model of its folder.
type candidate struct {
	// name is the file's name in the store.
	name   string
	format *model.Format // nil if the file is no container or index
	// entry says that the file stands for its whole folder, as an index does.
	entry bool
	// fallback says that any other candidate comes first.
	fallback bool
	// shards is set if the file begins a numbered set. complete says that all of them are present.
	shards   []string
	complete bool
}

func isEntry(format *model.Format, name string) bool {
	return slices.ContainsFunc(format.Entries, func(pattern string) bool {
		matched, _ := path.Match(pattern, strings.ToLower(name))
		return matched
	})
}

// byName goes by the name alone, so that a damaged model is refused with its cause rather than passed over.
func byName(name string) candidate {
	c := candidate{name: name, format: ownerOfExtension(name)}
	if i := slices.IndexFunc(table, func(format *model.Format) bool { return isEntry(format, path.Base(name)) }); i >= 0 {
		c.format, c.entry = table[i], true
	}
	if part, ok := parseBytePart(name); ok && c.format == nil && part.isFirst() {
		c.format, c.fallback = ownerOfExtension(part.whole), true
	}
	if hasSuffix(name, ".mtx.bz2") { // It is no extension of the format, since it cannot be written.
		c.format, c.fallback = mtx.Format, true
	}
	c.fallback = c.fallback || c.format != nil && c.format.Fallback
	return c
}

// confirm looks into a file of a format that ztfs only reads, since names such as x.bin say little.
func (f *finder) confirm(c candidate) candidate {
	if c.format == nil || c.format.Writable() || c.format.Fallback && !c.entry {
		return c
	}
	err := f.peek(c.name, func(found *model.Format, _ model.Input) { c.fallback = c.fallback || found.Fallback })
	// Only an extension marks a failed download as a container: any folder may have an empty metadata.json.
	// A file that cannot be read just now must not give way to another model.
	if isDownload := errors.As(err, new(failedDownload)); err != nil && !isPassing(err) && (!isDownload || ownerOfExtension(c.name) == nil) {
		c.format = nil
	}
	return c
}

func (c candidate) base() string { return path.Base(c.name) }

// stem is the name without the number of a shard, and without any extension or variant.
func (c candidate) stem() string {
	stem, _, _ := strings.Cut(wholeName(c.base()), ".")
	return stem
}

// A candidate of an earlier tier rules out all of a later one.
const (
	writtenTier = iota // formats that ztfs writes
	readTier
	fallbackTier
)

func (c candidate) tier() int {
	switch {
	case c.fallback:
		return fallbackTier
	case !c.format.Writable():
		return readTier
	}
	return writtenTier
}

// rank is lower for the format that is chosen first within a tier.
func (c candidate) rank() int {
	if i := slices.Index(preferred, c.format); i >= 0 && !c.fallback {
		return i - len(preferred)
	}
	if c.fallback && c.entry {
		return -1
	}
	return slices.Index(table, c.format)
}

var shardNumber = regexp.MustCompile(`^(.*)([-_])(\d{1,5})([-_]of[-_](\d{1,5}))(\..*)$`)

// wholeName takes the number out of the name of a shard.
func wholeName(name string) string { return shardNumber.ReplaceAllString(name, "$1$6") }

// groupShards replaces the members of each numbered set by the first of them.
func groupShards(files []candidate) (grouped []candidate) {
	sets := map[string]int{} // positions in grouped, by the name without its number
	for _, c := range files {
		if part, ok := parseBytePart(c.name); ok && len(grouped) > 0 && strings.HasPrefix(grouped[len(grouped)-1].name, part.whole+part.separator) {
			continue // Pieces that count from 0 have two names that look like the first.
		}
		match := shardNumber.FindStringSubmatch(c.base())
		if match == nil || c.fallback || c.entry || c.format.First == nil && (c.format.Shards == nil || c.format.Entries == nil) {
			grouped = append(grouped, c)
			continue
		}
		key := match[1] + match[4] + match[6]
		if _, known := sets[key]; !known {
			sets[key], grouped = len(grouped), append(grouped, c)
		}
		grouped[sets[key]].shards = append(grouped[sets[key]].shards, c.base())
	}
	for _, i := range sets {
		grouped[i].fillSet()
	}
	return grouped
}

// fillSet adds the names of the shards that are missing. Numbers start at 1, or at 0 and then may stop one short.
func (c *candidate) fillSet() {
	present := c.shards
	slices.SortFunc(present, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	match := shardNumber.FindStringSubmatch(present[0])
	first, _ := strconv.Atoi(match[3])
	last, _ := strconv.Atoi(match[5])
	if first = min(first, 1); first == 0 && len(present) <= last {
		last--
	}
	c.name, c.shards = path.Join(path.Dir(c.name), present[0]), nil
	for i := first; i <= last; i++ {
		c.shards = append(c.shards, fmt.Sprintf("%s%s%0*d%s%s", match[1], match[2], len(match[3]), i, match[4], match[6]))
	}
	// A lone shard is a container of its own, and may have been fetched for its own sake.
	if c.complete = slices.Equal(c.shards, present); len(present) == 1 {
		c.shards = nil
	}
}
