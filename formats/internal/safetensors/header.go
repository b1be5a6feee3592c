package safetensors

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

// numberBits keeps sums of offsets from overflowing.
const numberBits = 62

// entry is what the header says of one tensor.
type entry struct {
	name, dtype string
	shape       []int64
	begin, end  int64
	position    int
}

// headerDecoder builds no tree, since a header may describe a million tensors.
type headerDecoder struct {
	*jsontext.Decoder
	numbers []int64
}

func parseHeader(text []byte) (entries []*entry, metadata model.Metadata, err error) {
	// Repeated tensors are found later, among those of all shards.
	d := &headerDecoder{Decoder: jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))}
	seenMetadata := false
	err = d.object(func(name string) (err error) {
		switch {
		case name != metadataKey:
			e := &entry{name: name, position: len(entries)}
			entries = append(entries, e)
			return formatkit.InTensor(name, d.tensor(e))
		case seenMetadata:
			return errors.New(metadataKey + " appears twice")
		}
		seenMetadata = true
		metadata, err = d.metadata()
		return err
	})
	// Some writers pad with NUL, which does no harm.
	if rest := bytes.Trim(text[d.InputOffset():], " \t\r\n\x00"); err == nil && len(rest) > 0 {
		err = fmt.Errorf("expected the end of the header, found %.12q", rest)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("its header is damaged: %w; download or export the file again", err)
	}
	return entries, metadata, nil
}

func (d *headerDecoder) tensor(e *entry) error {
	const hasDType, hasShape, hasOffsets = 1, 2, 4
	seen := 0
	err := d.object(func(field string) (err error) {
		var has int
		switch field {
		case "dtype":
			has = hasDType
			e.dtype, err = d.take('"')
		case "shape":
			has, err = hasShape, d.readNumbers(field, model.MaxRank)
			e.shape = slices.Clone(d.numbers)
		case "data_offsets":
			if err := d.readNumbers(field, 2); err != nil {
				return err
			}
			if len(d.numbers) != 2 || d.numbers[0] > d.numbers[1] {
				return fmt.Errorf("its data_offsets %v are no range", d.numbers)
			}
			has, e.begin, e.end = hasOffsets, d.numbers[0], d.numbers[1]
		default:
			_, err = d.value()
		}
		if seen&has != 0 {
			return fmt.Errorf("its field %q appears twice", field)
		}
		seen |= has
		return err
	})
	if err == nil && seen != hasDType|hasShape|hasOffsets {
		return errors.New("it lacks one of dtype, shape and data_offsets")
	}
	return err
}

// metadata takes any JSON value, although the format has only strings.
func (d *headerDecoder) metadata() (m model.Metadata, err error) {
	if d.PeekKind() == 'n' {
		return nil, d.SkipValue()
	}
	seen := map[string]bool{}
	err = d.object(func(key string) error {
		if seen[key] {
			return fmt.Errorf("the metadata key %q appears twice", key)
		}
		value, err := d.value()
		seen[key], m = true, append(m, model.Entry{Key: key, Value: value})
		return err
	})
	return m, err
}

func (d *headerDecoder) value() (any, error) {
	text, err := d.ReadValue()
	if err != nil {
		return nil, fmt.Errorf("a value is invalid, or nested too deeply: %w", err)
	}
	return model.ParseJSON(text)
}

// object calls readValue with each key of an object.
func (d *headerDecoder) object(readValue func(key string) error) error {
	if _, err := d.take('{'); err != nil {
		return err
	}
	for d.PeekKind() != '}' {
		key, err := d.take('"')
		if err != nil {
			return err
		}
		if err := readValue(key); err != nil {
			return err
		}
	}
	_, err := d.ReadToken()
	return err
}

// readNumbers reads a list into d.numbers.
func (d *headerDecoder) readNumbers(field string, limit int) error {
	d.numbers = d.numbers[:0]
	if _, err := d.take('['); err != nil {
		return err
	}
	for d.PeekKind() != ']' {
		text, err := d.ReadValue()
		if err != nil {
			return err
		}
		number, err := strconv.ParseUint(string(text), 10, numberBits)
		if err != nil {
			return fmt.Errorf("%.24s in its %s is negative, too large or no whole number", text, field)
		}
		if len(d.numbers) == limit {
			return fmt.Errorf("its %s exceeds the limit of %d numbers", field, limit)
		}
		d.numbers = append(d.numbers, int64(number))
	}
	_, err := d.ReadToken()
	return err
}

// take reads a token of the given kind, and returns its text.
func (d *headerDecoder) take(kind jsontext.Kind) (string, error) {
	token, err := d.ReadToken()
	if err != nil {
		return "", err
	}
	if token.Kind() != kind {
		return "", fmt.Errorf("expected %s before byte %d, found %s", kind, d.InputOffset(), token.Kind())
	}
	return token.String(), nil
}
