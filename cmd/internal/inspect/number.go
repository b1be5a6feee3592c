package inspect

import "ztfs/formats/model"

// Number is a number that may be infinite.
type Number float64

// MarshalJSON writes infinity as metadata does: {"$float": "inf"}.
func (n Number) MarshalJSON() ([]byte, error) { return model.AppendJSON(nil, float64(n)), nil }

func number(value float64) *Number { return new(Number(value)) }
