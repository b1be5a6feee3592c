package listing

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
)

// fromArray makes the tensor of NAME.npy. A sidecar that was written with it states the dtype to store.
func (e *tensorEdit) fromArray(result *Edit) (*model.Tensor, error) {
	file := e.stem + ArraySuffix
	if e.dataChanged {
		return nil, fmt.Errorf("%s describes the same tensor as the changed %s%s; remove one or the other", file, e.stem, dataSuffix)
	}
	t, err := formats.ReadArray("", e.array)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	description, err := e.arrayDescription(t.Shape)
	if err != nil {
		return nil, err
	}
	if t.Name, err = e.name(description); err != nil {
		return nil, err
	}
	var wanted convert.DType
	if description.Plain() && len(description.Parts) > 0 {
		t.Attributes, wanted = description.Attributes, description.DType()
	}
	switch width, untyped := untypedWidth(t.DType()); {
	case t.DType() == wanted:
	case untyped && wanted != "" && wanted.Block() == convert.Block{Elements: 1, Bytes: width} && (e.hasNewSidecar() || savedUntyped(wanted)):
		t.Parts[0].DType = wanted
	case untyped && width == 2 && !e.hasNewSidecar():
		t.Parts[0].DType = convert.BFloat16
		result.Addf("%s holds untyped pairs of bytes (V2), which are stored as bfloat16", file)
	case untyped:
		return nil, fmt.Errorf(`%s holds untyped elements of %d bytes, as NumPy saves bfloat16 and FP8; name their type in %s%s, as in {"dtype": "bfloat16"}`,
			file, width, e.stem, sidecarSuffix)
	case e.hasNewSidecar():
		env := step.Env{Notices: &result.Notices, Allowed: e.listing.Allowed, Written: true}
		t = step.As(model.Of(t), wanted, env).Tensors[0]
		if t.DType() != wanted {
			return nil, fmt.Errorf("%s is %s of shape %s, which does not convert to the %s that %s%s states; change or remove that",
				file, t.DType(), convert.FormatShape(t.Shape), wanted, e.stem, sidecarSuffix)
		}
	case wanted != "":
		result.Addf(`%s changes its tensor from %s to %s; to keep the type, write {"dtype": "%[2]s"} to %[4]s%[5]s`,
			file, wanted, t.DType(), e.stem, sidecarSuffix)
	}
	return t, nil
}

// arrayDescription returns the new sidecar, or else that of the tensor that the array replaces.
func (e *tensorEdit) arrayDescription(shape []int64) (*sidecar, error) {
	switch {
	case e.hasNewSidecar():
		s, err := parseSidecarOf(e.sidecar.Data, append([]int64{}, shape...))
		if err == nil && (!s.Plain() || !slices.Equal(s.Shape, shape)) {
			err = fmt.Errorf("it does not describe %s%s, a plain array of shape %s; correct it", e.stem, ArraySuffix, convert.FormatShape(shape))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.sidecar.Path, err)
		}
		return s, nil
	case e.old != nil:
		return sidecarOf(e.old), nil
	}
	return &sidecar{}, nil
}

// voidType is NumPy's name for elements that are just bytes. ml_dtypes spells float8_e5m2 as a one-byte float.
var voidType = regexp.MustCompile(`^[<|=]?(?:V(\d+)|f(1))$`)

func untypedWidth(dtype convert.DType) (bytes int, untyped bool) {
	id, _ := dtype.UnknownID()
	match := voidType.FindStringSubmatch(id)
	if match == nil {
		return 0, false
	}
	bytes, _ = strconv.Atoi(match[1] + match[2])
	return bytes, true
}

// savedUntyped reports whether NumPy lacks dtype. Untyped bytes over a type that it has must be of another.
func savedUntyped(dtype convert.DType) bool {
	return dtype.Kind() == convert.KindFloat && (dtype == convert.BFloat16 || dtype.Block().Bytes == 1)
}
