package step

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"ztfs/formats/step/internal/merge"
	"ztfs/mmapio"
)

// weightPrefix is a decimal number and a colon. Any other colon belongs to the source.
var weightPrefix = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?:`)

// maxWeight is far beyond any use, and keeps the weights of a blend from cancelling to nothing.
const maxWeight = 1e6

// parseWeighted reads arguments of the form [W:]SOURCE.
func parseWeighted(arguments []string, defaultWeight float64) (others []merge.Other, err error) {
	for _, argument := range arguments {
		prefix := weightPrefix.FindString(argument)
		other := merge.Other{Source: argument[len(prefix):], Weight: defaultWeight}
		if prefix != "" {
			other.Weight, err = strconv.ParseFloat(prefix[:len(prefix)-1], 64)
			if err != nil || math.Abs(other.Weight) > maxWeight {
				return nil, fmt.Errorf("the weight of %q is too large; "+
					"if it is a part of the name, put ./ before it", argument)
			}
		}
		if other.Source == "" {
			return nil, fmt.Errorf("%q names no model; write it as in 0.5:folder", argument)
		}
		others = append(others, other)
	}
	return others, nil
}

func absoluteWeighted(argument string, absolute func(source string) string) string {
	prefix := weightPrefix.FindString(argument)
	return prefix + absolute(argument[len(prefix):])
}

func openWeighted(others []merge.Other, env Env) (opened []merge.Other, err error) {
	if env.Open == nil {
		return nil, errors.New("no other model can be opened here")
	}
	opened = slices.Clone(others)
	for i, other := range opened {
		if opened[i].Model, err = env.Open(other.Source); err != nil {
			return nil, err
		}
		opened[i].Source = mmapio.Redact(other.Source) // From here on it is only shown.
	}
	return opened, nil
}

func mergeEnv(env Env) merge.Env {
	return merge.Env{Cache: env.Cache, Notices: env.Notices, Allowed: env.Allowed}
}
