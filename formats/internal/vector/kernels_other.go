//go:build !amd64 || noasm

package vector

func accelerate(portable kernels) kernels { return portable }
