//go:build !amd64 || noasm

package reduce

var extentOf, spread, gapsOf = portableExtent, portableSpread, portableGaps
