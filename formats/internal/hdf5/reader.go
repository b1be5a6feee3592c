package hdf5

import (
	"errors"
	"strconv"

	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// memberCost is roughly the memory of one tensor.
const memberCost = 512

// reader walks the groups of a file, and fills a container.
type reader struct {
	*parser
	model.Container
	name  string
	cache *mmapio.Cache
	// member is the HDF5 file within a .keras archive, or nil.
	member *zipfile.Entry
	local  bool
	// base is the offset of the superblock, and root the address of the root group.
	base, root int64

	groups map[int64][]link
	// open holds the groups on the way down.
	open map[int64]bool
	keys map[string]bool
}

// addObject shows an object under path. One that has several links shows under each.
func (r *reader) addObject(path string, address int64) {
	switch {
	case r.open[address]:
		r.fail(unsupported("it is a link to a group that contains it"))
		return
	case len(r.open) > model.MaxNesting:
		r.fail(unsupported("it is nested deeper than the limit of %d groups; move it up with h5py", model.MaxNesting))
		return
	case len(r.Tensors) > model.MaxTensors:
		r.fail(errors.New("its tensors exceed the limit of " + strconv.Itoa(model.MaxTensors)))
	}
	o := r.object(address)
	if o.find(msgLayout) != nil {
		r.addDataset(path, o)
		return
	}
	r.require(o.find(msgSymbolTable) != nil || o.find(msgLinkInfo) != nil || o.find(msgDatatype) != nil && o.find(msgDataspace) == nil,
		"an object is neither a group, a dataset nor a datatype")
	r.open[address] = true
	defer delete(r.open, address)
	r.addAttributes(path, r.attributes(path, o))
	links := r.links(o)
	for i, l := range links {
		if !r.spend(memberCost + int64(len(path)+len(l.name))) {
			break
		}
		member := join(path, l.name)
		err := r.isolate(func() {
			r.require(i == 0 || l.name != links[i-1].name, "a group has two members of one name")
			r.addObject(member, r.follow(address, l, new(int)))
		})
		if err != nil {
			r.leaveOut(member, 0, err)
		}
	}
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "/" + name
}

func (r *reader) addAttributes(path string, attributes model.Metadata) {
	for _, entry := range attributes {
		r.addMetadata(join(path, entry.Key), entry.Value)
	}
}

// addMetadata numbers a key that is taken: an attribute may have the name of a dataset of strings.
func (r *reader) addMetadata(name string, value any) {
	key := name
	for i := 2; r.spend(int64(len(key))) && r.keys[key]; i++ {
		key = name + "#" + strconv.Itoa(i)
	}
	r.keys[key], r.Metadata = true, append(r.Metadata, model.Entry{Key: key, Value: value})
}

func (r *reader) leaveOut(name string, size int64, cause error) {
	r.spend(memberCost + int64(len(name)))
	r.Origin.LeftOut = append(r.Origin.LeftOut, model.Omission{Name: name, Size: size, Reason: cause.Error()})
}

func (r *reader) leaveOutRange(name string, data mmapio.Source, reason string) {
	if data.Size() > 0 {
		r.Origin.LeftOut = append(r.Origin.LeftOut, model.Omission{Name: name, Size: data.Size(), Reason: reason, Data: data})
	}
}
