package onnx

import (
	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/formats/model"
)

// The fields of NodeProto, FunctionProto and AttributeProto.
const (
	nodeOutput, nodeOperator = 2, 4
	functionName             = 1

	attributeName, attributeType, attributeTensor, attributeReference = 1, 20, 5, 21
	attributeFloat, attributeInt, attributeFloats, attributeInts      = 2, 3, 7, 8

	// tensorAttribute is the value of attributeType for one tensor.
	tensorAttribute = 4
)

// largeAttribute is the size from which an attribute is taken for data, such as a
// classifier's coefficients, and not for a setting of its operator.
const largeAttribute = 256

// numberAttributes are the ways in which a Constant node gives its value without a tensor.
var numberAttributes = map[string]struct {
	field    protowire.Number
	dataType uint64
	isList   bool
}{
	"value_float": {attributeFloat, floatType, false}, "value_floats": {attributeFloats, floatType, true},
	"value_int": {attributeInt, int64Type, false}, "value_ints": {attributeInts, int64Type, true},
}

// A site is what surrounds a message.
type site struct {
	// depth counts the graphs.
	depth int
	// owner is the first output of the node, or the name of the function.
	owner, operator string
	// label names the tensors of an attribute.
	label  string
	sparse bool
}

// firstText returns the first field of a message that has the given number, or "".
func (r *wireReader) firstText(message span, number protowire.Number) (string, error) {
	for message.size() > 0 {
		f, err := r.field(message)
		if err != nil {
			return "", err
		}
		if f.number == number && f.kind == protowire.BytesType {
			return r.text(f)
		}
		message.start = f.end
	}
	return "", nil
}

func (w *walker) enterNode(f field, at site) (_ site, err error) {
	if at.owner, err = w.firstText(f.span, nodeOutput); err == nil {
		at.operator, err = w.firstText(f.span, nodeOperator)
	}
	return at, err
}

// walkAttribute names a Constant's value after its output, as the graph does, and any other OUTPUT.ATTRIBUTE.
func (w *walker) walkAttribute(f field, at site) (*branch, error) {
	name, err := w.firstText(f.span, attributeName)
	if err == nil && w.counting {
		err = w.countLabel(len(at.owner))
	}
	if err != nil {
		return nil, err
	}
	if at.label = at.owner + "." + name; at.operator == "Constant" {
		at.label = at.owner
	}
	var leadsOn, refersToFunction bool
	form, isNumbers := numberAttributes[name]
	err = w.each(f.span, func(inner field) error {
		leadsOn = leadsOn || schema[attributeMessage][inner.number] != 0
		refersToFunction = refersToFunction || inner.number == attributeReference
		return nil
	})
	switch {
	case err != nil || refersToFunction:
		return nil, err
	case leadsOn:
		return w.walkFields(f, attributeMessage, at)
	case !isNumbers || at.operator != "Constant":
		if f.size() >= largeAttribute && !w.counting {
			w.leftOut = append(w.leftOut, model.Omission{
				Name: at.label, Size: f.size(), Data: w.slice(f.span), Reason: "it is an attribute of a node that is no tensor",
			})
		}
		return nil, nil
	}
	if w.counting {
		return nil, w.countTensor()
	}
	proto := &tensorProto{span: f.span, site: at, dataType: form.dataType, attributeField: form.field}
	var count int64
	for list, more := proto.numbers(w.wireReader), true; more && err == nil; {
		if _, more, err = list.next(); more {
			count++
		}
	}
	switch {
	case form.isList:
		proto.dims = []int64{count}
	case count == 0:
		return nil, err // A writer may leave out a zero, and then there are no bytes to show.
	}
	w.tensors = append(w.tensors, proto)
	return &branch{field: f, tensor: proto}, err
}
