package gguf

import (
	"fmt"
	"regexp"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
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
	if p, err := readPart(in.Name, in.Source, 0); err == nil {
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
	if _, joined := first.next(); joined && number == 0 {
		return readJoinedParts(first, count)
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
	err := formatkit.ReadShards(model.Input{Folder: folder}, names, func(i int, in model.Input) (_ int, err error) {
		if parts[i+1], err = readNumbered(in.Name, in.Source, 0, int64(i+1), count); err != nil {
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

// readJoinedParts returns all parts of a file that was made of them with cat.
func readJoinedParts(first *part, count int64) ([]*part, error) {
	parts, file, tensors := []*part{first}, first.src, len(first.tensors)
	for number := int64(1); number < count; number++ {
		last := parts[number-1]
		base, found := last.next()
		if !found {
			return nil, fmt.Errorf("it is only %d of the %d parts of a split model, joined end to end; "+
				"download the parts again, and keep them as files of their own", number, count)
		}
		p, err := readNumbered(first.name, file, base, number, count)
		if err != nil {
			return nil, fmt.Errorf("it is the parts of a split model joined end to end, and at byte %d part %d should follow: %w", base, number+1, err)
		}
		if tensors += len(p.tensors); tensors > model.MaxTensors {
			return nil, fmt.Errorf("the tensors of its parts exceed the limit of %d", model.MaxTensors)
		}
		last.src, parts = mmapio.Slice(file, 0, base), append(parts, p)
	}
	return parts, nil
}

func readNumbered(name string, src mmapio.Source, base, number, count int64) (*part, error) {
	p, err := readPart(name, src, base)
	if err != nil {
		return nil, err
	}
	if ownNumber, ownCount := p.position(); ownNumber != number || ownCount != count {
		return nil, fmt.Errorf("it says that it is part %d of %d; take all parts from one revision", ownNumber+1, ownCount)
	}
	return p, nil
}
