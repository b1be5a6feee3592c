package onnx

import (
	"encoding/binary"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/formats/internal/formatkit"
	"ztfs/mmapio"
)

// A span is a range of the model's file.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// A field is its value's span, and what comes before that.
type field struct {
	span
	tag    int64 // where the field starts
	number protowire.Number
	kind   protowire.Type
}

// wireReader reads protobuf through a small window, and skips what it is not asked for.
type wireReader struct {
	src    mmapio.Source
	window []byte
	start  int64
}

const (
	windowBytes = 4096
	// maxTextBytes bounds a name or a value of the metadata.
	maxTextBytes = 64 << 20
)

func damaged(at int64, what string) error {
	return fmt.Errorf("the model is damaged at byte %d: %s; download or export it again", at, what)
}

// peek returns the bytes from at on: enough for any number, unless the file ends.
func (r *wireReader) peek(at int64) ([]byte, error) {
	end := r.start + int64(len(r.window))
	if at < r.start || min(at+binary.MaxVarintLen64, r.src.Size()) > end || at >= end {
		if r.window == nil {
			r.window = make([]byte, windowBytes)
		}
		r.window, _ = mmapio.Clip(r.window[:windowBytes], at, r.src.Size())
		r.start = at
		if err := mmapio.ReadFull(r.src, r.window, at); err != nil {
			r.window = nil
			return nil, err
		}
	}
	return r.window[at-r.start:], nil
}

// number reads a varint or a fixed-size value, and returns where it ends.
func (r *wireReader) number(at int64, kind protowire.Type) (value uint64, end int64, err error) {
	p, err := r.peek(at)
	if err != nil {
		return 0, 0, err
	}
	length := -1
	switch kind {
	case protowire.VarintType:
		value, length = protowire.ConsumeVarint(p)
	case protowire.Fixed64Type:
		value, length = protowire.ConsumeFixed64(p)
	case protowire.Fixed32Type:
		var narrow uint32
		narrow, length = protowire.ConsumeFixed32(p)
		value = uint64(narrow)
	}
	switch {
	case length < 0 && len(p) < binary.MaxVarintLen64:
		return 0, 0, formatkit.CutOff("a protobuf field", r.src.Size()+1, r.src.Size())
	case length < 0:
		return 0, 0, damaged(at, "this is no protobuf value")
	}
	return value, at + int64(length), nil
}

// header reads the field that starts at the given offset. Its value may lie beyond the file.
func (r *wireReader) header(at int64) (f field, err error) {
	var tag, length uint64
	if tag, f.start, err = r.number(at, protowire.VarintType); err != nil {
		return f, err
	}
	f.tag = at
	if f.number, f.kind = protowire.DecodeTag(tag); f.number < protowire.MinValidNumber {
		return f, damaged(at, "this is no protobuf field")
	}
	if f.kind != protowire.BytesType {
		_, f.end, err = r.number(f.start, f.kind)
		return f, err
	}
	length, f.start, err = r.number(f.start, protowire.VarintType)
	f.end = f.start + int64(min(length, uint64(math.MaxInt64-f.start)))
	return f, err
}

// field reads the first field of a span.
func (r *wireReader) field(s span) (field, error) {
	f, err := r.header(s.start)
	switch {
	case err != nil || f.end <= s.end:
		return f, err
	case s.end == r.src.Size():
		return f, formatkit.CutOff("a protobuf field", f.end, s.end)
	}
	return f, damaged(s.start, "a field is longer than its message")
}

// each visits the fields of a message.
func (r *wireReader) each(message span, visit func(field) error) error {
	for message.size() > 0 {
		f, err := r.field(message)
		if err == nil {
			err = visit(f)
		}
		if err != nil {
			return err
		}
		message.start = f.end
	}
	return nil
}

func (r *wireReader) text(f field) (string, error) {
	if f.size() > maxTextBytes {
		return "", fmt.Errorf("a text of %d bytes exceeds the limit of %d", f.size(), maxTextBytes)
	}
	if p, err := r.peek(f.start); err == nil && int64(len(p)) >= f.size() {
		return string(p[:f.size()]), nil
	}
	p, err := mmapio.ReadAll(r.slice(f.span))
	return string(p), err
}

func (r *wireReader) slice(s span) mmapio.Source { return mmapio.Slice(r.src, s.start, s.size()) }

const entryKey, entryValue = 1, 2

// entry reads a key and its value.
func (r *wireReader) entry(message span) (key, value string, err error) {
	err = r.each(message, func(f field) (err error) {
		switch f.number {
		case entryKey:
			key, err = r.text(f)
		case entryValue:
			value, err = r.text(f)
		}
		return err
	})
	return key, value, err
}

// numbers goes through the values of a repeated field, packed or not.
type numbers struct {
	wire         *wireReader
	number       protowire.Number
	kind         protowire.Type
	rest, packed span // of the message, and of the current field
}

func (n *numbers) next() (value uint64, ok bool, err error) {
	for n.packed.size() == 0 {
		if n.rest.size() == 0 {
			return 0, false, nil
		}
		f, err := n.wire.field(n.rest)
		if err != nil {
			return 0, false, err
		}
		if n.rest.start = f.end; f.number == n.number {
			n.packed = f.span
		}
	}
	if value, n.packed.start, err = n.wire.number(n.packed.start, n.kind); err == nil && n.packed.size() < 0 {
		err = damaged(n.packed.end, "a list ends within a number")
	}
	return value, err == nil, err
}
