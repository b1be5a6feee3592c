package hdf5

import (
	"cmp"
	"slices"
	"strings"
)

// The kinds of link. Any other leads to another file.
const (
	hardLink = 0
	softLink = 1
)

// link is a member of a group.
type link struct {
	name    string
	kind    int64
	address int64  // of a hard link
	target  string // of any other
}

// links returns the members of a group by name, or none for any other object.
func (p *parser) links(o object) (links []link) {
	for _, m := range o {
		switch f := p.fields(m.data); m.kind {
		case msgSymbolTable:
			links = append(links, p.symbolTable(f.address(), f.address())...)
		case msgLink:
			links = append(links, f.link())
		case msgLinkInfo:
			f.walkDense(8, func(heap *fractalHeap, record *fields) {
				links = append(links, heap.get(record.skip(4), 7).link())
			})
		}
	}
	slices.SortFunc(links, func(a, b link) int { return cmp.Compare(a.name, b.name) })
	addresses := make([]int64, len(links))
	for i, l := range links {
		addresses[i] = l.address
	}
	p.prefetch(addresses)
	return links
}

// walkDense reads a message that says where an object's many links or attributes are.
func (f *fields) walkDense(counterSize int64, visit func(heap *fractalHeap, record *fields)) {
	tracksOrder := f.skip(1).int(1) & 1
	if address, tree := f.skip(tracksOrder*counterSize).address(), f.address(); address != undefined {
		heap := f.fractalHeap(address)
		f.walkTree2(tree, func(record *fields) { visit(heap, record) })
	}
}

func (p *parser) symbolTable(tree, heap int64) (links []link) {
	names, entrySize := p.localHeap(heap), p.sized(24, 1, 1)
	nameAt := func(offset int64) string {
		name := p.fields(names).skip(offset).name(1)
		p.spend(int64(len(name)))
		return name
	}
	var nodes []int64
	p.walkTree1(tree, p.sized(0, 0, 1), func(_ *fields, node int64) { nodes = append(nodes, node) })
	p.prefetch(nodes)
	for _, node := range nodes {
		count := p.at(node, 8).signature("SNOD\x01").skip(1).int(2)
		for entries := p.at(node+8, count*entrySize); len(entries.data) > 0 && p.err == nil; {
			entry := p.fields(entries.bytes(entrySize))
			l := link{name: nameAt(entry.length()), address: entry.address()}
			const cachedSoftLink = 2
			if entry.int(4) == cachedSoftLink {
				l.kind, l.target = softLink, nameAt(entry.skip(4).int(4))
			}
			links = append(links, l)
		}
	}
	return links
}

func (f *fields) link() (l link) {
	flags := f.signature("\x01").int(1)
	if flags&8 != 0 {
		l.kind = f.int(1)
	}
	f.skip(8*(flags>>2&1) + flags>>4&1) // the order of creation, and the character set
	l.name = string(f.bytes(f.int(1 << (flags & 3))))
	if l.kind == hardLink {
		l.address = f.address()
	} else {
		l.target = string(f.bytes(f.int(2)))
	}
	return l
}

// maxSoftLinks is how many the HDF5 library follows for one name.
const maxSoftLinks = 16

// follow returns the address of the object that a link of a group leads to.
func (r *reader) follow(group int64, l link, hops *int) int64 {
	if l.kind == hardLink {
		return l.address
	}
	if l.kind != softLink {
		name := strings.ReplaceAll(strings.Trim(l.target, "\x00"), "\x00", ":")
		r.fail(unsupported("it is a link to another file, %.200q; open that file", name))
	}
	if strings.HasPrefix(l.target, "/") {
		group = r.root
	}
	*hops++
	for name := range strings.SplitSeq(l.target, "/") {
		if name == "" || name == "." || r.err != nil {
			continue
		}
		links := r.members(group)
		i, found := slices.BinarySearchFunc(links, name, func(l link, name string) int { return cmp.Compare(l.name, name) })
		if !found || *hops > maxSoftLinks {
			r.fail(unsupported("it is a link to %.200q, which does not exist", l.target))
			break
		}
		group = r.follow(group, links[i], hops)
	}
	return group
}

// members returns the links of a group that a soft link passes through.
func (r *reader) members(group int64) []link {
	if r.groups[group] == nil {
		if links := r.links(r.object(group)); r.err == nil {
			r.groups[group] = links
		}
	}
	return r.groups[group]
}
