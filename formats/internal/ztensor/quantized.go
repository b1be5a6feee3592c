package ztensor

import (
	"cmp"
	"fmt"

	"ztfs/convert"
	"ztfs/formats/model"
)

// The reference library writes the quantized layouts with any parts and attributes.
// So an object that says too little is served as it is, and only one whose sizes
// contradict what it does say is refused.

const (
	scalesRole = "scales"
	zerosRole  = "zeros"
)

// positive returns an attribute that is an integer above zero, or else 0.
func positive(attributes model.Metadata, key string) int64 {
	n, _ := attributes.Get(key).(int64)
	return max(n, 0)
}

// checkPacked checks that a part holds count things at perElement to an element,
// the last of which may be partly used. A missing part or ratio passes.
func checkPacked(part *model.Part, count, perElement int64) error {
	if part == nil || perElement == 0 {
		return nil
	}
	return checkCount(part, count/perElement+min(count%perElement, 1))
}

// countGroups returns how many groups t has, if they run along its axis attribute
// or else its last axis. It reports false if their size is not given.
func countGroups(t *model.Tensor, sizeKey string) (count int64, known bool, err error) {
	size, rank := positive(t.Attributes, sizeKey), int64(len(t.Shape))
	if size == 0 {
		return 0, false, nil
	}
	axis, given := t.Attributes.Get("axis").(int64)
	if !given {
		axis = rank - 1
	}
	if axis < 0 || axis >= rank || t.Shape[axis]%size != 0 {
		return 0, false, fmt.Errorf("its shape %s has no axis %d that is a multiple of its %s, %d", convert.FormatShape(t.Shape), axis, sizeKey, size)
	}
	return t.Elements() / size, true, nil
}

func checkGGUF(t *model.Tensor) error {
	perBlock, blockBytes, data := positive(t.Attributes, blockElementsKey), positive(t.Attributes, blockBytesKey), t.Part(dataRole)
	if perBlock == 0 || blockBytes == 0 || data == nil {
		return nil
	}
	size := data.Data.Size()
	if t.Elements()%perBlock != 0 || size%blockBytes != 0 || size/blockBytes != t.Elements()/perBlock {
		return fmt.Errorf("its size is %d bytes, which is not shape %s in blocks of %d elements and %d bytes",
			size, convert.FormatShape(t.Shape), perBlock, blockBytes)
	}
	return nil
}

func checkMX(t *model.Tensor) error {
	blocks, known, err := countGroups(t, "block_size")
	if !known {
		return err
	}
	return cmp.Or(checkPacked(t.Part(dataRole), t.Elements(), 1), checkPacked(t.Part(scalesRole), blocks, 1))
}

func checkQuantGroup(t *model.Tensor) error {
	perWord := positive(t.Attributes.Object("packing"), "per_word")
	if err := checkPacked(t.Part(dataRole), t.Elements(), perWord); err != nil || t.Attributes.Get("axis") == nil {
		return err
	}
	// For a group_size of 0, the profile's prose and its formula disagree on the number of scales.
	groups, known, err := countGroups(t, "group_size")
	if !known {
		return err
	}
	zerosPacking := t.Attributes.Object("zero_point").Text("packing")
	zerosPerWord := map[string]int64{"plain": 1, "same_as_data": perWord}[zerosPacking]
	return cmp.Or(checkPacked(t.Part(scalesRole), groups, 1), checkPacked(t.Part(zerosRole), groups, zerosPerWord))
}
