package step

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
)

// fromOther is the argument by which --types-from has --dtype do the converting. That may
// happen later, in a pack, and each tensor must be converted only once.
const fromOther = "@types-from"

var typesFromStep = &Step{
	Flag: "types-from", Argument: "OTHER", Absolute: absoluteSource, Implies: Flags{"dtype": {fromOther}},
	Help: "give each tensor the type that it has in the model OTHER",
	parse: withCompanion(func(m *model.Model, other *model.Companion) error {
		m.TypesFrom = other
		return nil
	}),
}

func absoluteSource(argument string, absolute func(source string) string) string {
	return absolute(argument)
}

// withCompanion returns the parse of a step that opens the model in its argument, for attach to add to a copy of m.
func withCompanion(attach func(m *model.Model, other *model.Companion) error) func([]string) (function, error) {
	return func(arguments []string) (function, error) {
		return func(m *model.Model, env Env) (*model.Model, error) {
			opened, err := openWeighted([]merge.Other{{Source: arguments[0]}}, env)
			if err != nil {
				return nil, err
			}
			result := *m
			err = attach(&result, &model.Companion{Source: opened[0].Source, Container: opened[0].Container})
			return &result, err
		}, nil
	}
}

// typesInOther returns the types that the tensors of m have in the model of --types-from.
func typesInOther(m *model.Model, notices *model.Notices) (map[*model.Tensor]convert.DType, error) {
	other := m.TypesFrom
	if other == nil {
		return nil, errors.New("no model gives the types; add --types-from")
	}
	byName := model.ByName(other.Tensors)
	types := map[*model.Tensor]convert.DType{}
	var absent []string
	for _, t := range m.Tensors {
		if namesake := byName[t.Name]; namesake != nil {
			types[t] = namesake.DType()
		} else {
			absent = append(absent, t.Name)
		}
	}
	if len(types) == 0 {
		return nil, fmt.Errorf("%s has none of this model's tensors; "+
			"if it is spelled for another runtime, add --for", other.Source)
	}
	notices.AddAbout("--types-from gives no type to these, which the other model lacks: %s", absent...)
	return types, nil
}

// checkWritable fails if a tensor is to get a type that the other model has, but ztfs cannot write.
func checkWritable(m *model.Model, types map[*model.Tensor]convert.DType) error {
	targets := convert.Targets()
	for _, t := range m.Tensors {
		to, given := types[t]
		if given && to != t.DType() && !m.Kept[t.Name] && !slices.Contains(targets, to) {
			return fmt.Errorf("%q is %s in %s, and ztfs does not convert to that; choose another type, "+
				"as with --dtype '%[1]s=q8_0', or give --keep", t.Name, to, m.TypesFrom.Source)
		}
	}
	return nil
}
