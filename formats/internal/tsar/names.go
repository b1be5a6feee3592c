package tsar

import (
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// maxNameMapBytes keeps large raw files that are only named like maps out of memory.
const maxNameMapBytes = 64 << 20

// A nameMap is the raw file ".PROGRAM.json" beside the raw file PROGRAM. It holds
// {"blobs": {KEY: BLOB}}, where KEY is what the program calls the blob.
type nameMap struct {
	program  string
	document model.Metadata
	links    []*link
}

type link struct {
	program, key, blob string
}

// qualified is the tensor's name when its key is not enough.
func (l *link) qualified() string { return l.program + "/" + l.key }

type nameMaps []*nameMap

func nameMapFile(program string) string { return "." + program + ".json" }

// readNameMaps passes over files that do not have the content of a map, and reads at most budget bytes.
func readNameMaps(files []model.File, budget int64) (maps nameMaps, err error) {
	present := make(map[string]bool, len(files))
	for _, file := range files {
		present[file.Name] = true
	}
	for _, file := range files {
		program := strings.TrimSuffix(strings.TrimPrefix(file.Name, "."), ".json")
		if file.Name != nameMapFile(program) || !present[program] || file.Data.Size() > budget {
			continue
		}
		budget -= file.Data.Size()
		text, err := mmapio.ReadAll(file.Data)
		if err != nil {
			return nil, err
		}
		if m := parseNameMap(program, text); m != nil {
			maps = append(maps, m)
		}
	}
	return maps, nil
}

func parseNameMap(program string, text []byte) *nameMap {
	document, _ := model.ParseObject(text)
	entries := document.Object("blobs")
	if entries == nil {
		return nil
	}
	m := &nameMap{program: program, document: document}
	for _, entry := range entries {
		blob, ok := entry.Value.(string)
		if !ok {
			return nil
		}
		m.links = append(m.links, &link{program, entry.Key, blob})
	}
	return m
}

// content returns the map's JSON.
func (m *nameMap) content() model.Metadata {
	entries := make(model.Metadata, len(m.links))
	for i, l := range m.links {
		entries[i] = model.Entry{Key: l.key, Value: l.blob}
	}
	return m.document.With(model.Entry{Key: "blobs", Value: entries})
}

// byBlob returns the link that names each blob: the least, so that the order of files does not matter.
func (maps nameMaps) byBlob() map[string]*link {
	links := map[string]*link{}
	for _, m := range maps {
		for _, l := range m.links {
			if other := links[l.blob]; other == nil || l.program < other.program {
				links[l.blob] = l
			}
		}
	}
	return links
}

// tensorNames gives each blob its key. Keys that collide are qualified, and if
// even that leaves two names alike, the blobs keep their own.
func (maps nameMaps) tensorNames(blobs []*blob) []string {
	links, names := maps.byBlob(), make([]string, len(blobs))
	for i, b := range blobs {
		if names[i] = b.name; links[b.name] != nil {
			names[i] = links[b.name].key
		}
	}
	uses := count(names)
	for i, b := range blobs {
		if uses[names[i]] > 1 && links[b.name] != nil {
			names[i] = links[b.name].qualified()
		}
	}
	if len(count(names)) < len(blobs) {
		for i, b := range blobs {
			names[i] = b.name
		}
	}
	return names
}

func count(names []string) map[string]int {
	uses := make(map[string]int, len(names))
	for _, name := range names {
		uses[name]++
	}
	return uses
}

// nameBlobs names the blobs and edits the maps so that tensorNames gives names. A
// blob comes with the name that it would like, and keeps it if a map knows it.
// It returns the links that no blob is left for.
func (maps nameMaps) nameBlobs(blobs []*blob, names []string) (dropped []*link) {
	links, taken := maps.byBlob(), count(names)
	owners := map[string]int{}
	for i, b := range blobs {
		l := links[b.name]
		_, owned := owners[b.name]
		// Of a tensor and its copy, the one that has the old name keeps the blob.
		if l != nil && (b.name == names[i] || taken[b.name] == 0 && (!owned || l.gives(names[i]))) {
			owners[b.name] = i
		}
	}
	for i, b := range blobs {
		if owner, owned := owners[b.name]; !owned || owner != i {
			b.name = names[i]
		}
	}
	for _, m := range maps {
		m.links = slices.DeleteFunc(m.links, func(l *link) bool {
			_, owned := owners[l.blob]
			if !owned {
				dropped = append(dropped, l)
			}
			return !owned
		})
	}
	// Qualified names keep their keys, unless they would not come back from them.
	for _, keep := range []func(*link, string) bool{(*link).gives, func(*link, string) bool { return false }} {
		if slices.Equal(maps.tensorNames(blobs), names) {
			break
		}
		for blob, i := range owners {
			if !keep(links[blob], names[i]) {
				links[blob].key = names[i]
			}
		}
		maps.dropShadowed(links)
	}
	return dropped
}

func (l *link) gives(name string) bool { return name == l.key || name == l.qualified() }

// dropShadowed leaves each blob with one link, so that no other has a key that was just given out.
func (maps nameMaps) dropShadowed(links map[string]*link) {
	for _, m := range maps {
		m.links = slices.DeleteFunc(m.links, func(l *link) bool { return links[l.blob] != l })
	}
}
