// Package hdf5 reads the datasets of HDF5 files, as h5py and Keras write them, and of .keras archives.
// Its names for structures are those of the HDF5 File Format Specification.
package hdf5

import (
	"bytes"
	"fmt"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/shardindex"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	formatName = "hdf5"
	magic      = "\x89HDF\r\n\x1a\n"
	// kerasWeights is the member of a .keras archive that has the tensors.
	kerasWeights = "model.weights.h5"
)

// Format is the row of this format in the table.
var Format = &model.Format{
	Name:       formatName,
	Extensions: []string{".h5", ".hdf5", ".keras"},
	Detect:     detect,
	Read:       readModel,
	Shards:     shardNames,
}

func detect(head []byte, src mmapio.Source) bool {
	if shardindex.IsOfHDF5(head) {
		return true
	}
	if zipfile.Detect(head) {
		archive, err := zipfile.Open(src)
		return err == nil && archive.Find(kerasWeights) != nil
	}
	base, _ := findSuperblock(src)
	return base != undefined
}

// usualUserBlock is MATLAB's. A search that passes it will probably look everywhere.
const usualUserBlock = 512

// findSuperblock looks at the start, and after a user block of any size: a power of two from 512 on.
func findSuperblock(src mmapio.Source) (int64, error) {
	var places []mmapio.Source
	var bases []int64
	for base := int64(0); base <= min(src.Size()-int64(len(magic)), model.MaxIndexBytes); base = max(2*base, 512) {
		places, bases = append(places, mmapio.Slice(src, base, int64(len(magic)))), append(bases, base)
	}
	for i, place := range places {
		found, err := mmapio.ReadAll(place)
		switch {
		case err != nil:
			return undefined, err
		case string(found) == magic:
			return bases[i], nil
		case bases[i] == usualUserBlock:
			mmapio.Prefetch(places[i:]...)
		}
	}
	return undefined, damaged("it has no superblock")
}

func read(in model.Input, ignoreChecksums bool) (*model.Container, error) {
	head, err := mmapio.Head(in.Source, int64(len(magic)))
	if err != nil {
		return nil, err
	}
	r := &reader{name: in.Name, cache: in.Cache, groups: map[int64][]link{}, open: map[int64]bool{}, keys: map[string]bool{}}
	r.Origin.Format = formatName
	if zipfile.Detect(head) {
		err = r.readArchive(in.Source, ignoreChecksums)
	} else {
		err = r.readFile(in.Source, ignoreChecksums)
	}
	if err != nil {
		return nil, err
	}
	c := r.Container // A copy, so that the parser's pages can be freed.
	return &c, nil
}

// readArchive takes the tensors of a .keras file, and its other members as files.
func (r *reader) readArchive(src mmapio.Source, ignoreChecksums bool) error {
	archive, err := zipfile.Open(src)
	if err != nil {
		return err
	}
	if r.member = archive.Find(kerasWeights); r.member == nil {
		return fmt.Errorf("the archive has no %s, so it is no Keras model; save it again", kerasWeights)
	}
	for _, entry := range archive.Entries {
		switch data := entry.Data(r.cache); {
		case entry == r.member || strings.HasSuffix(entry.Name, "/"):
		case model.ValidFileName(entry.Name) && archive.Find(entry.Name) == entry:
			r.Files = append(r.Files, model.File{Name: entry.Name, Data: data})
		default:
			r.Origin.LeftOut = append(r.Origin.LeftOut, model.Omission{Name: entry.Name, Size: entry.Size, Data: data, Reason: "its name is used twice, or is no plain path"})
		}
	}
	r.Origin.Verify = r.member.Verify
	weights := r.member.Data(r.cache)
	if err := r.readFile(weights, ignoreChecksums); err != nil {
		return fmt.Errorf("%s: %w", kerasWeights, err)
	}
	var stored int64
	for _, t := range r.Tensors {
		stored += t.Parts[0].Stored.Size
	}
	mmapio.CheckAfter(weights, stored)
	r.Origin.LeftOut = append(r.Origin.LeftOut, archive.Trailing...)
	return nil
}

// adjustForArchive makes a place within the HDF5 file one within the archive, if there is one.
func (r *reader) adjustForArchive(stored *model.Stored) {
	if r.member == nil {
		return
	}
	stored.Offset, stored.Encoding = stored.Offset+r.member.Offset, then(stored.Encoding, r.member.Encoding())
	if r.member.Method != zipfile.Store {
		stored.Offset = r.member.Offset
	}
}

func (r *reader) readFile(src mmapio.Source, ignoreChecksums bool) (err error) {
	if r.base, err = findSuperblock(src); err != nil {
		return err
	}
	_, r.local = mmapio.Locate(mmapio.Unchecked(src), 0)
	r.parser = newParser(file{src: mmapio.Slice(src, r.base, src.Size()-r.base), ignoreChecksums: ignoreChecksums})
	end := r.base + r.superblock()
	if r.err == nil && end > src.Size() {
		return mmapio.Mark(mmapio.ErrCorrupt, formatkit.CutOff("its HDF5 data", end, src.Size()))
	}
	r.addObject("", r.root)
	r.leaveOutRange("user block", mmapio.Slice(src, 0, r.base), "it precedes the HDF5 data")
	r.leaveOutRange("trailing bytes", mmapio.Slice(src, end, src.Size()-end), "they follow the HDF5 data")
	return r.err
}

// superblock sets the sizes of fields and the root, and returns the address at which the data ends.
func (r *reader) superblock() int64 {
	f := r.peek(0, 128).signature(magic)
	version := f.int(1)
	if version > 3 {
		r.fail(unsupported("its superblock is of version %d, which ztfs does not know; save it with h5py's libver='earliest'", version))
	} else if version < 2 {
		f.skip(4)
	}
	sizes := f.bytes(2)
	if !r.require(len(bytes.Trim(sizes, "\x02\x04\x08")) == 0, "its addresses have an impossible size") {
		return 0
	}
	r.offsetSize, r.lengthSize = int(sizes[0]), int(sizes[1])
	if version < 2 {
		f.skip(9 + 4*version)
	} else {
		f = r.checked(0, r.sized(12, 4, 0)).skip(12)
	}
	base, _, end := f.address(), f.address(), f.address()
	if version < 2 {
		if f.address() != undefined {
			r.fail(unsupported("it is one of several files of HDF5's family or multi driver; join them with h5repart"))
		}
		f.skip(r.sized(0, 0, 1))
	}
	r.root = f.address()
	r.require(0 <= base && base < end, "its superblock gives it no size")
	return end - base
}
