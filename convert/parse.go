package convert

import (
	"fmt"
	"strings"
)

// aliases holds the other spellings in use, in lower case. Bare "i8" and "f8"
// count bits, as in Rust and safetensors; NumPy's "<i8" and "<f8" count bytes.
var aliases = map[string]DType{
	"f64": Float64, "fp64": Float64, "double": Float64, "<f8": Float64,
	"f32": Float32, "fp32": Float32, "<f4": Float32,
	"f16": Float16, "fp16": Float16, "half": Float16, "<f2": Float16,
	"bf16":    BFloat16,
	"f8_e4m3": Float8E4M3FN, "f8_e4m3fn": Float8E4M3FN, "fp8_e4m3": Float8E4M3FN, "e4m3": Float8E4M3FN,
	"f8_e5m2": Float8E5M2, "fp8_e5m2": Float8E5M2, "e5m2": Float8E5M2,
	"f8_e4m3fnuz": Float8E4M3FNUZ, "f8_e5m2fnuz": Float8E5M2FNUZ, "f8_e8m0": Float8E8M0FNU,
	"f6_e2m3": Float6E2M3FN, "f6_e3m2": Float6E3M2FN, "f4_e2m1": Float4E2M1FN,
	"i8": Int8, "i16": Int16, "i32": Int32, "i64": Int64,
	"|i1": Int8, "<i1": Int8, "<i2": Int16, "<i4": Int32, "<i8": Int64,
	"u8": Uint8, "u16": Uint16, "u32": Uint32, "u64": Uint64,
	"|u1": Uint8, "<u1": Uint8, "<u2": Uint16, "<u4": Uint32, "<u8": Uint64,
	"|b1": Bool, "bool_": Bool,
	"c64": Complex64, "<c8": Complex64, "c128": Complex128, "<c16": Complex128,
}

// Parse reads a type as people spell it: float32, f32, F32, fp32, <f4 or torch.float32.
func Parse(spelling string) (DType, error) {
	name := strings.TrimSpace(spelling)
	if _, ok := DType(name).UnknownID(); ok {
		return DType(name), nil
	}
	name = strings.ToLower(name)
	for _, library := range []string{"torch.", "numpy.", "np.", "jnp.", "ml_dtypes.", "ggml_type_"} {
		name = strings.TrimPrefix(name, library)
	}
	if t, ok := aliases[name]; ok {
		return t, nil
	}
	if DType(name).Kind() != KindUnknown {
		return DType(name), nil
	}
	if strings.HasPrefix(name, ">") {
		return "", fmt.Errorf("dtype %q is big-endian, and tensors are little-endian: swap the bytes, or save the array as NAME.npy", spelling)
	}
	return "", fmt.Errorf("unknown dtype %q: use a name such as float32, bfloat16, int64 or q8_0", spelling)
}
