package ztensor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"ztfs/formats/model"
)

// The library reads and writes records and scalars. This file adds what it does
// not offer: the order of a map's keys, and a test for deterministic encoding.

// The major types of CBOR, as the top bits of an item's first byte.
const (
	majorBytes  = 2 << 5
	majorText   = 3 << 5
	majorArray  = 4 << 5
	majorMap    = 5 << 5
	majorTag    = 6 << 5
	majorSimple = 7 << 5

	indefinite = 31
	breakCode  = 0xff

	// maxDepth2 is how far below the root of a version 2 manifest an item may lie.
	maxDepth2 = 32
)

// The options are constants, and valid.
var (
	decoding, _ = cbor.DecOptions{
		DupMapKey:         cbor.DupMapKeyEnforcedAPF,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		MaxNestedLevels:   model.MaxNesting,
		MaxArrayElements:  math.MaxInt32,
		MaxMapPairs:       math.MaxInt32,
	}.DecMode()
	encoding, _ = func() (cbor.EncMode, error) {
		options := cbor.CoreDetEncOptions()
		options.NilContainers = cbor.NilContainerAsEmpty
		options.IndefLength = cbor.IndefLengthAllowed // Attributes of 1.x are copied as they are.
		return options.EncMode()
	}()
)

// item is one well-formed CBOR item. Unlike cbor.RawMessage, it shares the manifest's memory.
type item []byte

func (it *item) UnmarshalCBOR(data []byte) error {
	*it = data
	return nil
}

func (it item) MarshalCBOR() ([]byte, error) { return it, nil }

func (it item) is(major byte) bool { return len(it) > 0 && it[0]&0xe0 == major }

// head returns the number that starts an item (a value, a length or a count), and what follows it.
func (it item) head() (argument uint64, rest item) {
	info := it[0] & 0x1f
	if info < 24 || info == indefinite {
		return uint64(info), it[1:]
	}
	end := 1 + 1<<(info-24)
	for _, b := range it[1:end] {
		argument = argument<<8 | uint64(b)
	}
	return argument, it[end:]
}

// elements calls visit for each item of an array, or for each key and each value of a map.
func (it item) elements(visit func(item) error) error {
	_, rest := it.head()
	for len(rest) > 0 && rest[0] != breakCode {
		var element item
		after, err := decoding.UnmarshalFirst(rest, &element)
		if err == nil {
			err = visit(element)
		}
		if err != nil {
			return err
		}
		rest = after
	}
	return nil
}

// pairs calls visit for each entry of a map, in order.
func (it item) pairs(visit func(key, value item) error) error {
	var key item
	return it.elements(func(element item) error {
		if key == nil {
			key = element
			return nil
		}
		err := visit(key, element)
		key = nil
		return err
	})
}

// named calls visit for each entry of a map from names to things of the given kind.
func (it item) named(kind string, visit func(name string, value item) error) error {
	if !it.is(majorMap) {
		return fmt.Errorf("the manifest's %ss are missing or are not a map", kind)
	}
	return it.pairs(func(key, value item) error {
		var name string
		if !key.is(majorText) || decoding.Unmarshal(key, &name) != nil {
			return fmt.Errorf("the manifest has a key that is not UTF-8 text among its %s names", kind)
		}
		return visit(name, value)
	})
}

// checkDeterministic checks the first item of it against RFC 8949, section 4.2.1,
// and the further limits of version 2. It returns what follows the item.
func (it item) checkDeterministic(depth int) (rest item, err error) {
	count, rest := it.head()
	head := it[:len(it)-len(rest)]
	switch {
	case depth > maxDepth2:
		return nil, fmt.Errorf("it nests deeper than %d levels", maxDepth2)
	case it.is(majorTag):
		return nil, errors.New("it has a tag")
	case it.is(majorSimple):
		return rest, checkSimple(head)
	case it[0]&0x1f == indefinite || !bytes.Equal(head, appendHead(make([]byte, 0, 9), it[0]&0xe0, count)):
		return nil, errors.New("a number or a length is not in its shortest form")
	case it.is(majorBytes) || it.is(majorText):
		return rest[count:], nil
	case !it.is(majorArray) && !it.is(majorMap):
		return rest, nil
	}
	var lastKey item
	for ; count > 0 && err == nil; count-- {
		start := rest
		if rest, err = rest.checkDeterministic(depth + 1); err == nil && it.is(majorMap) {
			key := start[:len(start)-len(rest)]
			if bytes.Compare(lastKey, key) >= 0 {
				return nil, errors.New("the keys of a map are repeated or out of order")
			}
			lastKey = key
			rest, err = rest.checkDeterministic(depth + 1)
		}
	}
	return rest, err
}

// checkSimple allows false, true, null, and floats in their shortest form.
func checkSimple(simple item) error {
	var value any
	if err := decoding.Unmarshal(simple, &value); err != nil {
		return err
	}
	if _, unassigned := value.(cbor.SimpleValue); unassigned || !bytes.Equal(simple, appendScalar(nil, value)) {
		return errors.New("a float is not in its shortest form, or a simple value is undefined")
	}
	return nil
}

func appendHead(out []byte, major byte, argument uint64) []byte {
	if argument < 24 {
		return append(out, major|byte(argument))
	}
	info, size := byte(24), 1
	for size < 8 && argument>>(8*size) != 0 {
		info, size = info+1, 2*size
	}
	out = append(out, major|info)
	for size--; size >= 0; size-- {
		out = append(out, byte(argument>>(8*size)))
	}
	return out
}

func appendText(out []byte, text string) []byte {
	return append(appendHead(out, majorText, uint64(len(text))), text...)
}

func appendScalar(out []byte, value any) []byte {
	encoded, _ := encoding.Marshal(value) // Every scalar has an encoding.
	return append(out, encoded...)
}

// compareKeys is the order of text keys in deterministic CBOR.
func compareKeys(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }
