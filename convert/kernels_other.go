//go:build !amd64 || noasm

package convert

var fastestSearches = portableSearches

func accelerate(portable kernelSet) kernelSet { return portable }
