package ztensor

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"ztfs/convert"
	"ztfs/formats/model"
)

const (
	denseLayout = "dense"
	dataRole    = "data"
	maxName     = 1024

	// foreignPrefix marks a file's layout id that would be taken for one of the model's.
	foreignPrefix = "unknown:"
)

// elementType is a type as a manifest gives it: what is stored, and perhaps what that means.
type elementType struct{ storage, logical string }

var elementTypes = map[convert.DType]elementType{
	convert.Float64: {"f64", ""}, convert.Float32: {"f32", ""}, convert.Float16: {"f16", ""}, convert.BFloat16: {"bf16", ""},
	convert.Int64: {"i64", ""}, convert.Int32: {"i32", ""}, convert.Int16: {"i16", ""}, convert.Int8: {"i8", ""},
	convert.Uint64: {"u64", ""}, convert.Uint32: {"u32", ""}, convert.Uint16: {"u16", ""}, convert.Uint8: {"u8", ""},

	convert.Bool:           {"u8", "bool"},
	convert.Float8E4M3FN:   {"u8", "f8_e4m3fn"},
	convert.Float8E4M3FNUZ: {"u8", "f8_e4m3fnuz"},
	convert.Float8E5M2:     {"u8", "f8_e5m2"},
	convert.Float8E5M2FNUZ: {"u8", "f8_e5m2fnuz"},
	convert.Float8E8M0FNU:  {"u8", "f8_e8m0"},
	convert.Float4E2M1FN:   {"u8", "f4_e2m1"},
	convert.Complex64:      {"f32", "complex64"},
	convert.Complex128:     {"f64", "complex128"},
}

var storageTypes, logicalTypes = func() (storage, logical map[string]convert.DType) {
	storage, logical = map[string]convert.DType{}, map[string]convert.DType{}
	for dtype, e := range elementTypes {
		if e.logical == "" {
			storage[e.storage] = dtype
		} else {
			logical[e.logical] = dtype
		}
	}
	return storage, logical
}()

// dtype names a manifest's type. A sidecar must be enough to write an unknown one
// again, so its name ends in the storage type unless that is u8: unknown:posit:u16.
func (g generation) dtype(e elementType) (convert.DType, error) {
	if g == generation1 {
		e = e.modernized()
	}
	storage, ok := storageTypes[e.storage]
	if !ok {
		return "", fmt.Errorf("its storage dtype %q is not one that ztensor defines", e.storage)
	}
	if e.logical == "" {
		return storage, nil
	}
	if dtype, ok := logicalTypes[e.logical]; ok {
		if want := elementTypes[dtype].storage; want != e.storage {
			return "", fmt.Errorf("its type %q is stored as %s, but must be stored as %s", e.logical, e.storage, want)
		}
		return dtype, nil
	}
	if parseUnknown(e.logical) == e {
		return convert.Unknown(e.logical), nil
	}
	return convert.Unknown(e.logical + ":" + e.storage), nil
}

// modernized undoes the long names of 0.1 and 1.0, and the storage type bool.
func (e elementType) modernized() elementType {
	if long, ok := elementTypes[convert.DType(e.storage)]; ok {
		return elementType{long.storage, cmp.Or(e.logical, long.logical)}
	}
	return e
}

func parseUnknown(id string) elementType {
	if i := strings.LastIndexByte(id, ':'); i > 0 && storageTypes[id[i+1:]] != "" {
		return elementType{id[i+1:], id[:i]}
	}
	return elementType{"u8", id}
}

// elementType undoes [generation.dtype].
func (g generation) elementType(dtype convert.DType) (elementType, bool) {
	if id, unknown := dtype.UnknownID(); unknown {
		e := parseUnknown(id)
		again, err := g.dtype(e)
		return e, err == nil && again == dtype && utf8.ValidString(id)
	}
	if g == generation1 && dtype == convert.Bool {
		return elementType{storage: "bool"}, true
	}
	e, ok := elementTypes[dtype]
	return e, ok
}

// layoutIDs holds each generation's ids for the model's layouts. Version 1.2 takes
// any id, so it borrows those that it lacks.
var layoutIDs = map[generation]map[string]string{
	generation1: {model.SparseCSR: "sparse_csr", model.SparseCOO: "sparse_coo", model.MX: "zt.mx/1", model.QuantGroup: "zt.quant_group/1"},
	generation2: {model.SparseCSR: "zt.sparse_csr/1", model.SparseCOO: "zt.sparse_coo/1", model.MX: "zt.mx/1", model.QuantGroup: "zt.quant_group/1"},
}

func (g generation) layout(id string) string {
	for layout, known := range layoutIDs[g] {
		if id == known {
			return layout
		}
	}
	if id == "" || layoutIDs[g][id] != "" || strings.HasPrefix(id, foreignPrefix) {
		return foreignPrefix + id
	}
	return id
}

func (g generation) layoutID(layout string) string {
	return cmp.Or(layoutIDs[g][layout], strings.TrimPrefix(layout, foreignPrefix))
}

// ggufType returns the ggml type that a layout such as gguf.q4_k/1 names.
func ggufType(layout string) (convert.DType, bool) {
	name, hasPrefix := strings.CutPrefix(layout, "gguf.")
	name, hasSuffix := strings.CutSuffix(name, "/1")
	return convert.DType(name), hasPrefix && hasSuffix
}

func ggufLayout(dtype convert.DType) string { return "gguf." + string(dtype) + "/1" }

// holdsName reports whether name can be that of a tensor, a part or an attribute.
func (g generation) holdsName(name string) bool {
	return utf8.ValidString(name) && (g == generation1 || name != "" && len(name) <= maxName && !strings.Contains(name, "\x00"))
}

func (g generation) checkName(kind, name string) error {
	switch {
	case g.holdsName(name):
		return nil
	case g == generation1:
		return fmt.Errorf("the %s name %.80q is not UTF-8", kind, name)
	}
	return fmt.Errorf("the %s name %.80q is not 1 to %d bytes of UTF-8 without NUL", kind, name, maxName)
}
