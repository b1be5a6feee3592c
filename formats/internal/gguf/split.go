package gguf

import (
	"fmt"
	"regexp"

	"ztfs/formats/model"
)

const (
	splitNumberKey  = "split.no"
	splitCountKey   = "split.count"
	splitTensorsKey = "split.tensors.count"
)

var (
	splitKeys = []string{splitNumberKey, splitCountKey, splitTensorsKey}
	splitName = regexp.MustCompile(`(?is)^(.*-)(\d{5})(-of-(\d{5})\.gguf)$`)
)

// partName returns the name of part number, from 0, given a match of splitName.
func partName(match []string, number int64) string {
	return fmt.Sprintf("%s%05d%s", match[1], number+1, match[3])
}

// position returns the part's number, from 0, and how many there are. A merged file has a count of 0.
func (p *part) position() (number, count int64) {
	number, _ = p.stored.Get(splitNumberKey).(int64)
	count, _ = p.stored.Get(splitCountKey).(int64)
	return number, count
}

func firstPart(in model.Input) string {
	match := splitName.FindStringSubmatch(in.Name)
	if match == nil || partName(match, 0) == in.Name {
		return in.Name
	}
	// The name alone may mislead: a part that was converted to a file of its own keeps it.
	if p, err := readPart(in.Name, in.Source); err == nil {
		if _, count := p.position(); count <= 1 {
			return in.Name
		}
	}
	return partName(match, 0)
}

// readOtherParts returns all parts, from first on.
func readOtherParts(first *part, folder model.Folder) ([]*part, error) {
	parts := []*part{first}
	number, count := first.position()
	if count <= 1 {
		return parts, nil
	}
	match := splitName.FindStringSubmatch(first.name)
	if match == nil || number != 0 || match[2] != "00001" || match[4] != fmt.Sprintf("%05d", count) {
		return nil, fmt.Errorf("it is part %d of a split model, and must be named NAME-%05[1]d-of-%05d.gguf beside the others", number+1, count)
	}
	want, stated := first.stored.Get(splitTensorsKey).(int64)
	if want > model.MaxTensors {
		return nil, fmt.Errorf("the %d tensors of its parts exceed the limit of %d", want, model.MaxTensors)
	}
	names := make([]string, count-1)
	for i := range names {
		names[i] = partName(match, int64(i+1))
	}
	parts = append(parts, make([]*part, len(names))...)
	err := model.ReadShards(model.Input{Folder: folder}, names, func(i int, in model.Input) (_ int, err error) {
		if parts[i+1], err = readSibling(in, int64(i+1), count); err != nil {
			return 0, err
		}
		return len(parts[i+1].tensors), nil
	})
	if err != nil {
		return nil, err
	}
	var tensors int64
	for _, p := range parts {
		tensors += int64(len(p.tensors))
	}
	if stated && want != tensors {
		return nil, fmt.Errorf("its parts hold %d tensors, but %s is %d; take all parts from one revision", tensors, splitTensorsKey, want)
	}
	return parts, nil
}

func readSibling(in model.Input, number, count int64) (*part, error) {
	p, err := readPart(in.Name, in.Source)
	if err != nil {
		return nil, err
	}
	if ownNumber, ownCount := p.position(); ownNumber != number || ownCount != count {
		return nil, fmt.Errorf("it says that it is part %d of %d; take all parts from one revision", ownNumber+1, ownCount)
	}
	return p, nil
}
