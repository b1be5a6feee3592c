//go:build !amd64 || noasm

package planes

func join16Vectors(_, _, _ []byte) int { return 0 }
