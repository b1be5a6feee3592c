package onnx

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/formats/model"
)

// The fields of ModelProto.
const (
	modelIRVersion, modelVersion, modelGraph, modelOpsets = 1, 5, 7, 8
	modelMetadata, modelTraining, modelFunctions          = 14, 20, 25
)

// A message is a kind of protobuf message that can lead to a tensor.
type message uint8

const (
	modelMessage message = iota + 1
	trainingMessage
	functionMessage
	graphMessage
	nodeMessage
	attributeMessage
	sparseMessage
	initializerMessage
	constantMessage // any other tensor
)

// schema says which fields of each message lead on to tensors.
var schema = map[message]map[protowire.Number]message{
	modelMessage:    {modelGraph: graphMessage, modelTraining: trainingMessage, modelFunctions: functionMessage},
	trainingMessage: {1: graphMessage, 2: graphMessage},
	functionMessage: {7: nodeMessage, 11: attributeMessage},
	graphMessage:    {1: nodeMessage, 5: initializerMessage, 15: sparseMessage},
	nodeMessage:     {5: attributeMessage},
	attributeMessage: {
		5: constantMessage, 6: graphMessage, 10: constantMessage, 11: graphMessage, 22: sparseMessage, 23: sparseMessage,
	},
	sparseMessage: {1: constantMessage, 2: constantMessage},
}

// A branch is a message that is a tensor or has some below it.
type branch struct {
	field
	children []*branch
	tensor   *tensorProto
}

// walker finds the tensors of a model.
type walker struct {
	*wireReader
	tensors []*tensorProto
	leftOut []model.Omission
	// While counting, it keeps nothing else.
	counting bool
	count    int
	// labelBytes counts the labels of attributes, each of which repeats the name of its node's output.
	labelBytes int64
}

// walkModel counts the tensors first, since each takes far more memory than it need take of the file.
func (w *walker) walkModel() (*branch, error) {
	whole := field{span: span{0, w.src.Size()}}
	w.counting = true
	if _, err := w.walk(whole, modelMessage, site{}); err != nil {
		return nil, err
	}
	w.counting = false
	return w.walk(whole, modelMessage, site{})
}

func (w *walker) countTensor() error {
	if w.count++; w.count > model.MaxTensors {
		return fmt.Errorf("its tensors exceed the limit of %d", model.MaxTensors)
	}
	return nil
}

func (w *walker) countLabel(length int) error {
	if w.labelBytes += int64(length); w.labelBytes > min(1<<20+16*w.src.Size(), model.MaxIndexBytes) {
		return errors.New("the names of its attributes exceed the limit for a model of this size; export it with shorter names of outputs")
	}
	return nil
}

// walk returns nil for a message without tensors.
func (w *walker) walk(f field, kind message, at site) (b *branch, err error) {
	switch kind {
	case initializerMessage, constantMessage:
		if w.counting {
			return nil, w.countTensor()
		}
		b = &branch{field: f, tensor: &tensorProto{span: f.span, site: at, initializer: kind == initializerMessage}}
		w.tensors = append(w.tensors, b.tensor)
		return b, b.tensor.parse(w.wireReader)
	case attributeMessage:
		return w.walkAttribute(f, at)
	case graphMessage:
		if at = (site{depth: at.depth + 1}); at.depth > model.MaxNesting {
			return nil, fmt.Errorf("the nesting of its graphs exceeds the limit of %d", model.MaxNesting)
		}
	case nodeMessage:
		at, err = w.enterNode(f, at)
	case functionMessage:
		at.owner, err = w.firstText(f.span, functionName)
	case sparseMessage:
		at.sparse = true
	}
	if err != nil {
		return nil, err
	}
	return w.walkFields(f, kind, at)
}

func (w *walker) walkFields(f field, kind message, at site) (*branch, error) {
	var children []*branch
	err := w.each(f.span, func(f field) error {
		inner := schema[kind][f.number]
		if inner == 0 || f.kind != protowire.BytesType || f.size() == 0 {
			return nil
		}
		child, err := w.walk(f, inner, at)
		if child != nil {
			children = append(children, child)
		}
		return err
	})
	if len(children) == 0 && kind != modelMessage {
		return nil, err
	}
	return &branch{field: f, children: children}, err
}
