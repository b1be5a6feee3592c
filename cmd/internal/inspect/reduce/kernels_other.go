//go:build !amd64 || noasm

package reduce

var extentOf, spread, tally, gapsOf = portableExtent, portableSpread, portableTally, portableGaps
