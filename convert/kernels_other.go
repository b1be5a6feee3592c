//go:build !amd64 || noasm

package convert

func accelerate(portable kernelSet) kernelSet { return portable }
