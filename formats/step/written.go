package step

import "ztfs/formats/model"

// Written returns the model as a new container of the given format would hold it: after
// the --for that the format implies, then in the given types, which may be none.
// After --quantize, they are the types of the tensors that it left wide.
func (chain Chain) Written(format *model.Format, asFolder bool, types []string) (*model.Model, error) {
	chain, err := chain.SpelledFor(format, asFolder)
	if err != nil {
		return nil, err
	}
	return chain.Copied(format, types)
}

// Copied is [Chain.Written] with no --for implied.
func (chain Chain) Copied(format *model.Format, types []string) (*model.Model, error) {
	if len(types) == 0 {
		return chain.For(format)
	}
	chain.Model = keepingCodes(chain.Model)
	typed, err := chain.Then(asStep, types...)
	if err != nil {
		return nil, err
	}
	return typed.For(format)
}
