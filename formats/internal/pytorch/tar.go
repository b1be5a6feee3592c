package pytorch

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// isTar recognizes the layout of PyTorch 0.1 by the name of its first member.
func isTar(head []byte) bool {
	return bytes.HasPrefix(head[min(len(head), 257):], []byte("ustar")) &&
		slices.ContainsFunc([]string{"sys_info", "pickle", "tensors", "storages"}, func(name string) bool {
			return bytes.HasPrefix(head, []byte(name+"\x00")) || bytes.HasPrefix(head[min(len(head), 1024):], []byte(name+"\x00"))
		})
}

// tarMember reads the pickles and raw numbers that alternate in a member. The first error sticks.
type tarMember struct {
	src    mmapio.Source // ends where the member does
	offset int64
	err    error
}

func (m *tarMember) value() any {
	if m.err == nil {
		var p *pickle.Pickle
		if p, m.err = pickle.Load(m.src, m.offset); m.err == nil {
			m.offset = p.End
			return p.Value
		}
	}
	return nil
}

func (m *tarMember) numbers(count int64) (numbers pickle.Tuple) {
	if m.err == nil {
		var raw []byte
		for raw, m.err = mmapio.ReadAll(mmapio.Slice(m.src, m.offset, 8*count)); len(raw) > 0; raw = raw[8:] {
			numbers, m.offset = append(numbers, int64(le.Uint64(raw))), m.offset+8
		}
	}
	return numbers
}

// tarKey returns the text by which the saved value refers to a storage or a tensor.
func tarKey(value any) string {
	switch value.(type) {
	case int64, string, *big.Int:
		return fmt.Sprint(value)
	}
	return ""
}

// loadTar restates the storages and tensors of the tar layout as later layouts pickle them.
func loadTar(in model.Input) (*checkpoint, error) {
	c := &checkpoint{file: in.Name, records: map[string]*record{}}
	members, err := tarMembers(in.Source, c)
	if err != nil {
		return nil, err
	}
	ids, storages, tensors := map[string]any{}, members["storages"], members["tensors"]
	for count, _ := storages.value().(int64); count > 0 && storages.err == nil; count-- {
		fields := sequence(storages.value()) // key, device, type
		key := tarKey(at(fields, 0))
		id, _ := parseStorageID(&pickle.Persistent{ID: pickle.Tuple{"storage", at(fields, 2), key}})
		size, err := legacySize(storages.src, storages.offset, key, id.element.size)
		if err = cmp.Or(storages.err, err); err != nil {
			return nil, err
		}
		c.records[key], storages.offset = rawRecord(in, storages.offset+8, size), storages.offset+8+size
		ids[key] = pickle.Tuple{"storage", at(fields, 2), key, nil, size / id.element.size}
	}
	for _, view := range sequence(storages.value()) {
		fields := sequence(view) // key, key of the whole, offset, count
		if whole, ok := ids[tarKey(at(fields, 1))].(pickle.Tuple); ok {
			ids[tarKey(at(fields, 0))] = append(whole[:5:5], pickle.Tuple{nil, at(fields, 2), at(fields, 3)})
		}
	}
	for count, _ := tensors.value().(int64); count > 0 && tensors.err == nil; count-- {
		fields := sequence(tensors.value()) // key, key of the storage, type
		word, _ := at(tensors.numbers(1), 0).(int64)
		rank := min(int64(uint32(word)), model.MaxRank+1) // The upper half was never set.
		shape, strides, offset := tensors.numbers(rank), tensors.numbers(rank), at(tensors.numbers(1), 0)
		if rank == 0 { // There were no scalars then, only empty tensors.
			shape, strides = pickle.Tuple{int64(0)}, pickle.Tuple{int64(1)}
		}
		storage := &pickle.Persistent{ID: ids[tarKey(at(fields, 1))]}
		ids[tarKey(at(fields, 0))] = &pickle.Object{Class: pickle.Global("torch._utils._rebuild_tensor"), Args: pickle.Tuple{storage, offset, shape, strides}}
	}
	main, err := pickle.Load(members["pickle"].src, members["pickle"].offset)
	if err = cmp.Or(storages.err, tensors.err, err); err != nil {
		return nil, err
	}
	for _, persistent := range main.Persistent {
		// Any other id is a class with its source code.
		if key := tarKey(persistent.ID); key != "" {
			if persistent.ID = ids[key]; persistent.ID == nil {
				return nil, fmt.Errorf("its tensor %.100q is missing; download it again", key)
			}
		}
	}
	c.root, c.size = main.Value, main.End-members["pickle"].offset
	return c, nil
}

func tarMembers(src mmapio.Source, c *checkpoint) (map[string]*tarMember, error) {
	members := map[string]*tarMember{"storages": nil, "tensors": nil, "pickle": nil}
	file := mmapio.NewReader(src)
	for archive := tar.NewReader(file); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("its tar archive is damaged or cut off: %w; download it again", err)
		}
		offset, _ := file.Seek(0, io.SeekCurrent)
		if header.Size < 0 || header.Size > src.Size()-offset {
			return nil, formatkit.CutOff(fmt.Sprintf("its member %.100q", header.Name), offset+header.Size, src.Size())
		}
		if known, wanted := members[header.Name]; wanted && known == nil {
			members[header.Name] = &tarMember{src: mmapio.Slice(src, 0, offset+header.Size), offset: offset}
		} else if header.Name != "sys_info" {
			c.leaveOut(header.Name, mmapio.Slice(src, offset, header.Size), "it is a member of the archive that the saved value does not use; tar shows it")
		}
	}
	for name, member := range members {
		if member == nil {
			return nil, fmt.Errorf("its tar archive lacks the member %q of a PyTorch checkpoint; download it again", name)
		}
	}
	return members, nil
}
