package locate

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

var shardPattern = regexp.MustCompile(`^(.*)([-_])(\d{1,5})([-_]of[-_](\d{1,5}))(\..*)$`)

// shardName is a name such as model-00001-of-00003.safetensors.
type shardName struct {
	prefix, suffix       string // around the number
	number, count, width int
}

func parseShardName(name string) (shardName, bool) {
	match := shardPattern.FindStringSubmatch(name)
	if match == nil {
		return shardName{}, false
	}
	number, _ := strconv.Atoi(match[3])
	count, _ := strconv.Atoi(match[5])
	return shardName{match[1] + match[2], match[4] + match[6], number, count, len(match[3])}, true
}

func (s shardName) nth(n int) string { return fmt.Sprintf("%s%0*d%s", s.prefix, s.width, n, s.suffix) }

// WholeName returns the name that a shard or an index would have if the model were one file.
func WholeName(name string) string {
	return shardPattern.ReplaceAllString(strings.TrimSuffix(name, ".index.json"), "$1$6")
}

// groupShards replaces the members of each numbered set by the first of them.
func (t Table) groupShards(files []Candidate) (grouped []Candidate) {
	sets := map[string]int{} // positions in grouped, by the name without its number
	for i, c := range files {
		piece, isPiece := t.parsePiece(c.Name)
		if isPiece && i > 0 && strings.HasPrefix(files[i-1].Name, piece.whole+piece.separator) {
			continue // Pieces that count from 0 have two names that look like the first.
		}
		shard, isShard := parseShardName(c.base())
		takesShards := c.format.First != nil || indexNames[c.format] != nil
		if !isShard || !takesShards || c.isLastResort() || c.isIndex || c.Joined != nil {
			grouped = append(grouped, c)
			continue
		}
		key := shard.prefix + shard.suffix
		if _, known := sets[key]; !known {
			sets[key], grouped = len(grouped), append(grouped, c)
		}
		grouped[sets[key]].Shards = append(grouped[sets[key]].Shards, c.base())
	}
	for _, i := range sets {
		grouped[i].fillSet()
	}
	return grouped
}

// fillSet adds the names of the shards that are missing. Numbers start at 1, or at 0 and then may stop one short.
func (c *Candidate) fillSet() {
	present := c.Shards
	slices.SortFunc(present, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	shard, _ := parseShardName(present[0])
	first, last := min(shard.number, 1), shard.count
	if first == 0 && len(present) <= last {
		last--
	}
	c.Name, c.Shards = path.Join(path.Dir(c.Name), present[0]), nil
	for n := first; n <= last; n++ {
		c.Shards = append(c.Shards, shard.nth(n))
	}
	c.complete = slices.Equal(c.Shards, present)
	if len(present) == 1 {
		c.Shards = nil // A lone shard is a container of its own, and may have been fetched for its own sake.
	}
}

// DoubtsOfShards says why the number in the name of a model's first file calls for more files than were opened.
// It is sure for a lone shard. The doubt is empty if there is none.
func DoubtsOfShards(name string, opened int) (doubt string, sure bool) {
	switch shard, isShard := parseShardName(name); {
	case isShard && opened == 1 && shard.count > 1:
		return fmt.Sprintf("%s is one shard of %d, and holds only a part of the model; "+
			"the whole is a folder with all of them", name, shard.count), true
	case isShard && shard.number == 0 && opened == shard.count:
		return fmt.Sprintf("its shards count from 0 and have no index, so ztfs cannot tell whether %s "+
			"is missing; if the model has that file, download it too", shard.nth(shard.count)), false
	}
	return "", false
}

// firstPart returns the file by which the model of the given one is read. Opening reports what is wrong with it.
func (f *Finder) firstPart(name string) (string, error) {
	_, pieces, err := f.Pieces(name)
	if err != nil {
		return "", err
	}
	if pieces != nil {
		return pieces[0], nil
	}
	format, in := f.peek(name)
	if format == nil || format.First == nil {
		return name, f.outage
	}
	first := path.Join(path.Dir(name), format.First(in))
	if first == name {
		return name, nil
	}
	if _, err := f.Store.Stat(f.ctx, first); err != nil {
		return "", fmt.Errorf("%s: %w", f.Store.Address(name), formatkit.ShardError(path.Base(first), err))
	}
	return first, nil
}

// shardsOf returns none for a damaged file.
func (f *Finder) shardsOf(name string) []string {
	if format, in := f.peek(name); format != nil && format.Shards != nil {
		return format.Shards(in)
	}
	return nil
}

// IndexOf returns the address of the sibling that lists a file as a shard, or "".
func (f *Finder) IndexOf(name string, format *model.Format) string {
	if format.Shards == nil {
		return ""
	}
	dir, shard := path.Dir(name), path.Base(name)
	for _, other := range f.fileNames(dir) {
		isRoot := strings.HasPrefix(shard, strings.TrimSuffix(other, path.Ext(other))+"-") &&
			f.formats.ByExtension(other) == format
		if (isRoot || isIndexName(format, other)) && slices.Contains(f.shardsOf(path.Join(dir, other)), shard) {
			return f.Store.Address(path.Join(dir, other))
		}
	}
	return ""
}
